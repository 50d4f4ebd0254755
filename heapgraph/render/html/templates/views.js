// Shows the view of the process that the address names, and follows the page's links.
{
  const first = document.querySelector(".view");
  const views = [first, ...document.getElementById("views").content.children];
  const comparison = document.getElementById("processes");
  let current = first;

  address.listeners.push((state, scroll) => {
    const view = views.find(({ dataset }) => dataset.process === state.get("process")) ?? first;
    if (view !== current) current.replaceWith(view);
    current = view;
    if (comparison && !view.contains(comparison)) view.querySelector(".slot").append(comparison);
    if (comparison) view.querySelector("nav select").value = view.dataset.process;
    view.updates ??= widgets.map((setUp) => setUp(view));
    for (const update of view.updates) update(state);
    markAnswered(view);
    if (!scroll) return;
    const section = document.getElementById(state.get("at"));
    if (section && section !== view.querySelector("section")) section.scrollIntoView();
    else scrollTo(0, 0);
    if (!state.has("answer")) section?.focus({ preventScroll: true }); // so that Tab goes on from there
  });

  /** Change the address. On a switch of process, drop the old choices, which mean nothing in another. */
  const go = (parts, scroll) => {
    const isOther = (parts.process ?? current.dataset.process) !== current.dataset.process;
    const stale = isOther ? [...address.read().keys()].filter((name) => name !== "theme") : [];
    address.change({ ...Object.fromEntries(stale.map((name) => [name, ""])), ...parts }, { scroll });
  };
  addEventListener("change", ({ target }) => {
    if (!target.matches("nav select")) return;
    go({ process: target.value }, true);
    current.querySelector("nav select").focus();
  });

  // A link has only the parts of the address that it changes.
  const partsOf = (link) => Object.fromEntries(new URLSearchParams(link.getAttribute("href").slice(1)));
  addEventListener("click", (event) => {
    markAnswered(current); // the click may have listed more rows
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const parts = partsOf(link);
    const leaves = "at" in parts || Object.keys(parts).join() === "process";
    const here = leaves ? "" : (link.closest("section")?.id ?? address.read().get("at") ?? "");
    go({ at: here, answer: "", ...parts }, leaves);
  });
  // Add the process to a link, so that one which is copied, or opened in a new tab, is still about this process.
  addEventListener("pointerdown", ({ target }) => {
    const link = comparison && target.closest("a[href^='#']");
    if (!link || "process" in partsOf(link) || link.closest("#processes")) return;
    link.setAttribute("href", `${link.getAttribute("href")}&process=${current.dataset.process}`);
  });
}
