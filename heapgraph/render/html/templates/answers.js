// Shows an answer in a panel. For one that did not fit in the report, shows the command that prints it.

/** Each widget is called once with a process's view, and returns a function that applies the URL's state. */
const widgets = [];

const answerLink = (key, ...children) => make("a", { href: `#answer=${key}` }, ...children);

/** Mark the links and boxes whose answer is open, and no others. */
function markAnswered(view) {
  const key = address.read().get("answer");
  for (const element of view.querySelectorAll("main [aria-current]")) element.ariaCurrent = null;
  if (!key) return;
  const answer = CSS.escape(`#answer=${key}`);
  const links = `a[href="${answer}"], a[href^="${answer}&"], [data-answer="${CSS.escape(key)}"]`;
  for (const element of view.querySelectorAll(`main :is(${links})`)) element.ariaCurrent = true;
}

function storedAnswer(view, key) {
  const found = view.querySelector(`template[data-key="${CSS.escape(key)}"]`);
  return found && document.importNode(found.content, true);
}

function commandFor(view, key) {
  view.commands ??= { ...pageData(view, "commands"), ...pageData(document, "process-commands") };
  if (!Object.hasOwn(view.commands, key)) return [make("p.hint", {}, "This report has no such answer.")];
  const [title, command, isWhole, holder, example] = view.commands[key];
  const what = isWhole ? "it" : "the answer for the largest part of it";
  const save = command.includes(" FILE ") ? ", where FILE is this snapshot as save() writes it" : "";
  const alike = example && storedAnswer(view, example);
  if (alike) {
    const intro = make("p.headline", {}, "It is held like this storage, which the report has the answer for:");
    const own = make("p.hint", {}, `This prints its own answer${save}:`);
    return [make("h3", {}, title), intro, alike, own, make("code.command", {}, command)];
  }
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
  const found = storedAnswer(view, key);
  panel.replaceChildren(...(found ? [found] : commandFor(view, key)));
  panel.querySelectorAll(".drawing").forEach(setUpDrawing);
  panel.scrollTop = 0;
}

// The drawer, in which any link opens its answer. The page makes room for it, so it covers nothing.
{
  const drawer = document.getElementById("drawer");
  const panel = drawer.querySelector(".panel");
  let [opener, used] = [null, null];
  const close = () => address.change({ answer: "" });
  drawer.querySelector(".close").addEventListener("click", close);
  addEventListener("keydown", (event) => event.key === "Escape" && !drawer.hidden && close());
  addEventListener("click", ({ target }) => (used = target.closest("main *") ?? used), { capture: true });

  const placeUnderBar = () => {
    drawer.style.setProperty("--bar", `${document.querySelector("nav").offsetHeight}px`);
  };
  addEventListener("resize", placeUnderBar);

  /** Show or hide the drawer. The page's text flows anew, but what was last clicked stays where it is. */
  const toggle = (isOpen) => {
    const top = () => (used?.isConnected ? used.getBoundingClientRect().top : NaN);
    const before = top();
    drawer.hidden = !isOpen;
    placeUnderBar();
    if (!(before > 0 && before < innerHeight)) return;
    if (scrollY) scrollBy(0, top() - before);
    used.scrollIntoView({ block: "nearest", inline: "nearest" });
  };

  widgets.push((view) => (state) => {
    const key = state.get("answer");
    if (key) showAnswer(view, panel, key);
    if (key && !drawer.contains(document.activeElement)) opener = document.activeElement;
    if (drawer.hidden === !key) return;
    toggle(Boolean(key));
    (key ? panel : opener)?.focus({ preventScroll: true });
  });
}
