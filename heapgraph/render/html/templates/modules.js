// The table of modules, whose rows fold. The address lists those that were toggled.
widgets.push((view) => {
  const rows = [...view.querySelectorAll(".modules tbody tr")];
  const buttons = rows.map((row) => row.querySelector("button"));
  const startsOpen = buttons.map((button) => button?.ariaExpanded === "true");
  const toggled = (state) => new Set(state.get("folds")?.split("-").map(Number));

  buttons.forEach((button, at) => {
    button?.addEventListener("click", () => {
      const folds = toggled(address.read());
      if (!folds.delete(at)) folds.add(at);
      address.change({ at: "modules", folds: [...folds].join("-") }, { replace: true });
    });
  });
  return (state) => {
    const folds = toggled(state);
    rows.forEach((row, at) => {
      const parent = Number(row.dataset.parent);
      row.hidden = parent >= 0 && (rows[parent].hidden || buttons[parent].ariaExpanded !== "true");
      if (buttons[at]) buttons[at].ariaExpanded = startsOpen[at] !== folds.has(at);
    });
  };
});
