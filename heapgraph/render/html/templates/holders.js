// Lists of holders: each row is a tab, which shows its answer. The address has the key by section.
function setUpList(view, card) {
  const section = card.closest("section");
  const list = card.querySelector("[role=tablist]");
  const tabs = [...list.children];
  const tabOf = (key) => tabs.find((tab) => tab.dataset.choice === key);
  const choose = (tab, options) =>
    address.change({ [section.id]: tab.dataset.choice, at: section.id, answer: "" }, options);

  for (const tab of tabs) tab.addEventListener("click", () => choose(tab));
  list.addEventListener("keydown", (event) => {
    const at = tabs.indexOf(event.target);
    const moves = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: tabs.length - 1 };
    if (!(event.key in moves)) return;
    event.preventDefault();
    const next = tabs[moves[event.key]] ?? event.target;
    choose(next, { replace: true });
    next.focus();
  });

  return (state) => {
    const chosen = tabOf(state.get(section.id)) ?? tabOf(card.dataset.chosen) ?? tabs[0];
    if (chosen.ariaSelected === "true") return;
    for (const tab of tabs) {
      tab.ariaSelected = tab === chosen;
      tab.tabIndex = tab === chosen ? 0 : -1;
    }
    for (const band of section.querySelectorAll("[data-band]")) {
      band.classList.toggle("current", band.dataset.band === chosen.dataset.choice);
    }
    const { scrollTop, clientHeight } = list.parentElement;
    const lowest = chosen.offsetTop + chosen.offsetHeight - clientHeight;
    const isInUse = list.matches(":hover, :focus-within"); // otherwise its end may be off the screen
    list.parentElement.scrollTop = Math.min(chosen.offsetTop, isInUse ? Math.max(scrollTop, lowest) : Infinity);
    showAnswer(view, card.querySelector(".panel"), chosen.dataset.choice);
  };
}

widgets.push((view) => {
  const lists = [...view.querySelectorAll(".holders")].map((card) => setUpList(view, card));
  return (state) => lists.forEach((update) => update(state));
});
