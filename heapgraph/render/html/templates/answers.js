// Shows an answer in a panel. For one that did not fit in the report, shows the command that prints it.

/** Each widget is called once with a process's view, and returns a function that applies the URL's state. */
const widgets = [];

const answerLink = (key, ...children) => make("a", { href: `#answer=${key}` }, ...children);

function commandFor(view, key) {
  view.commands ??= { ...pageData(view, "commands"), ...pageData(document, "process-commands") };
  if (!Object.hasOwn(view.commands, key)) return [make("p.hint", {}, "This report has no such answer.")];
  const [title, command, isWhole, holder] = view.commands[key];
  const what = isWhole ? "it" : "the answer for the largest part of it";
  const save = command.includes(" FILE ") ? ", where FILE is this snapshot as save() writes it" : "";
  return [
    make("h3", {}, title),
    make("p.headline", {}, `To stay small, the report leaves this out. This prints ${what}${save}:`),
    make("code.command", {}, command),
    holder ? make("p.headline", {}, answerLink(holder, "The answer for all that its holder has")) : "",
  ];
}

function showAnswer(view, panel, key) {
  const place = `${view.dataset.process} ${key}`;
  if (panel.dataset.shows === place) return;
  panel.dataset.shows = place;
  const found = view.querySelector(`template[data-key="${CSS.escape(key)}"]`);
  panel.replaceChildren(...(found ? [document.importNode(found.content, true)] : commandFor(view, key)));
  panel.querySelectorAll(".drawing").forEach(setUpDrawing);
  panel.scrollTop = 0;
}

// The drawer, in which any link opens its answer beside the place that it came from.
{
  const drawer = document.getElementById("drawer");
  const panel = drawer.querySelector(".panel");
  let opener = null;
  const close = () => address.change({ answer: "" });
  drawer.querySelector(".close").addEventListener("click", close);
  addEventListener("keydown", (event) => event.key === "Escape" && !drawer.hidden && close());

  widgets.push((view) => (state) => {
    const key = state.get("answer");
    const wasHidden = drawer.hidden;
    drawer.hidden = !key;
    if (key) showAnswer(view, panel, key);
    if (key && wasHidden) {
      opener = document.activeElement;
      panel.focus({ preventScroll: true });
    } else if (!key && !wasHidden) opener?.focus({ preventScroll: true });
  });
}
