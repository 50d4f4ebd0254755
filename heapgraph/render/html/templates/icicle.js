// The icicle: the chosen box fills the width, under its ancestors and over what it owns.

/** Link a device's boxes into a tree. A leaf with several storages gets a child for each. */
function linkedCells({ name: device, cells: rows }, storages) {
  const MAX_STORAGES = 200;
  const cells = [];
  const add = (parent, fields) => {
    const before = parent?.children.at(-1);
    const start = before ? before.start + before.bytes : (parent?.start ?? 0);
    const depth = parent ? parent.depth + 1 : 0;
    cells.push({ id: cells.length, parent, start, depth, children: [], storages: [], ...fields });
    parent?.children.push(cells.at(-1));
    return cells.at(-1);
  };
  for (const [above, bytes, name, detail, path, kind, shared, key] of rows) {
    add(cells[above], { bytes, name, detail, path, kind, shared, key });
  }
  for (const storage of storages.filter((each) => each.device === device)) {
    for (let cell = cells[storage.cell]; cell; cell = cell.parent) cell.storages.push(storage);
  }
  // The box of a leaf's smaller storages is such a leaf in turn.
  const leaves = cells.filter((each) => !each.children.length && each.storages.length > 1);
  for (const cell of leaves) {
    let [owner, rest] = [cell, cell.bytes];
    while (owner.parent && (!owner.path || owner.path.includes("[*]"))) owner = owner.parent;
    const kind = cell.kind === "cycle" ? "cycle" : "tensor";
    for (const { bytes, tensor, path, key } of cell.storages.slice(0, MAX_STORAGES)) {
      const steps = path.startsWith(owner.path) ? path.slice(owner.path.length) || path : path;
      const name = steps.replace(/^\[<Parameter (.*)>\]/, "$1 ");
      add(cell, { bytes, name, detail: tensor, path, kind, shared: 0, key });
      rest -= bytes;
    }
    if (rest <= 0) continue;
    const smaller = cell.storages.slice(MAX_STORAGES);
    const unlisted = rest - smaller.reduce((sum, { bytes }) => sum + bytes, 0);
    const box = add(cell, { bytes: rest, name: "smaller storages", kind: "rest", shared: 0, storages: smaller, unlisted });
    if (smaller.length) leaves.push(box);
  }
  return cells;
}

/** Find the box whose answer to show: this one or, if it has none, as a module or a class has not, its largest part. */
function answered(cell) {
  if (!cell.parent) return null;
  while (cell && !cell.key) cell = cell.children[0];
  return cell;
}

widgets.push((view) => {
  const ROW = 42;
  const ROWS_BELOW = 7;
  const NARROWEST = 0.002;
  const LISTED = 8;
  const find = (selector) => view.querySelector(`.icicle ${selector}`);
  const area = find(".cells");
  const buttons = [...view.querySelectorAll(".measures button")];
  const trees = pageData(view, "icicles");
  const cellOf = new WeakMap();
  let [tree, chosen, elementOf] = [null, null, new Map()];

  const facts = (cell) => {
    const share = ((100 * cell.bytes) / (tree.linked[0].bytes || 1)).toFixed(1);
    const shared = cell.shared === cell.bytes ? "all" : formatSize(cell.shared);
    const parts = [`${formatSize(cell.bytes)} (${share}%)`, cell.detail];
    return [...parts, cell.shared > 0 && `${shared} of it also held from elsewhere`].filter(Boolean);
  };

  const place = (cell, left, width) => {
    const line = make("span", {}, [formatSize(cell.bytes), cell.detail].filter(Boolean).join(" · "));
    const element = make(`button.cell.is-${cell.kind}`, { type: "button" });
    element.append(make("code", {}, cell.name), line);
    element.tabIndex = cell === chosen ? 0 : -1;
    element.classList.toggle("above", cell.depth < chosen.depth);
    element.dataset.tip = element.ariaLabel = [cell.path || cell.name, ...facts(cell)].join("\n");
    element.style.cssText = `top:${cell.depth * ROW}px;left:${left * 100}%;width:${width * 100}%`;
    element.style.setProperty("--shared", `${(100 * cell.shared) / (cell.bytes || 1)}%`);
    if (cell.key) element.dataset.answer = cell.key;
    cellOf.set(element, cell);
    elementOf.set(cell, element);
  };

  /** List the storages in the chosen box, with their sizes and names. */
  const list = (limit) => {
    const storages = chosen.parent ? chosen.storages : [];
    const rows = storages.slice(0, limit).map(({ bytes, tensor, path, key }) => {
      const name = make("td.wide", {}, answerLink(key, make("code", {}, path)));
      const label = make("td", {}, make("code", {}, tensor));
      return make("tr", {}, make("td.figure", {}, formatSize(bytes)), label, name);
    });
    const text = `Show all ${formatCount(storages.length)}`;
    const more = make("button.plain.more", { type: "button", hidden: storages.length <= limit }, text);
    more.addEventListener("click", () => list(Infinity));
    const note = `Not shown: ${formatSize(chosen.unlisted ?? 0)} in storages that are too small for this report.`;
    const unlisted = make("p.left-out", { hidden: !chosen.unlisted }, note);
    find(".contents").replaceChildren(make("div.scroll", {}, make("table", {}, ...rows)), more, unlisted);
  };

  const draw = () => {
    const hadFocus = area.contains(document.activeElement);
    elementOf = new Map();
    for (let above = chosen; above; above = above.parent) place(above, 0, 1);
    let [deepest, isCutOff] = [chosen.depth, false];
    const waiting = [...chosen.children];
    for (const below of waiting) {
      if (below.bytes <= chosen.bytes * NARROWEST || below.depth > chosen.depth + ROWS_BELOW) {
        isCutOff = true;
        continue;
      }
      place(below, (below.start - chosen.start) / chosen.bytes, below.bytes / chosen.bytes);
      deepest = below.depth;
      if (below.kind !== "rest") waiting.push(...below.children);
    }
    area.replaceChildren(...elementOf.values());
    area.style.height = `${(deepest + 1) * ROW}px`;
    if (hadFocus) elementOf.get(chosen).focus({ preventScroll: true });
    const rest = [...facts(chosen), ...(isCutOff ? ["zoom in for smaller and deeper boxes"] : [])];
    const asked = answered(chosen);
    const question = asked === chosen ? "Why is it alive?" : `Why is its largest part, ${asked?.name}, alive?`;
    const why = asked ? [" · ", answerLink(asked.key, question)] : [];
    const name = make("code", {}, chosen.path || chosen.name);
    find(".chosen").replaceChildren(name, ["", ...rest].join(" · "), ...why);
    list(LISTED);
  };

  const zoom = (cell) => address.change({ at: "owners", device: tree.name, box: cell.id, answer: "" });
  area.addEventListener("click", (event) => {
    if (event.detail > 1 && address.read().has("answer")) return; // the first click has moved the boxes
    const cell = cellOf.get(event.target.closest(".cell"));
    const asked = cell && (cell === chosen || !cell.children.length) && answered(cell);
    if (asked) address.change({ at: "owners", answer: asked.key });
    else if (cell) zoom(cell);
  });
  area.addEventListener("keydown", (event) => {
    const cell = cellOf.get(event.target);
    const row = [...elementOf.keys()].filter((other) => other.depth === cell.depth);
    const moves = {
      ArrowUp: cell.parent,
      ArrowDown: cell.children.find((child) => elementOf.has(child)),
      ArrowLeft: row[row.indexOf(cell) - 1],
      ArrowRight: row[row.indexOf(cell) + 1],
    };
    if (event.key === "Escape" && !address.read().has("answer")) zoom(chosen.parent ?? chosen);
    if (!(event.key in moves)) return;
    event.preventDefault();
    const next = elementOf.get(moves[event.key]);
    if (!next) return;
    [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  });
  buttons.forEach((button, at) => {
    button.addEventListener("click", () => address.change({ at: "owners", device: trees[at].name, box: "" }));
  });

  return (state) => {
    tree = trees.find(({ name }) => name === state.get("device")) ?? trees[0];
    tree.linked ??= linkedCells(tree, storagesOf(view));
    const wanted = tree.linked[Number(state.get("box"))] ?? tree.linked[0];
    if (wanted === chosen) return;
    chosen = wanted;
    buttons.forEach((button, at) => (button.ariaPressed = trees[at] === tree));
    draw();
  };
});
