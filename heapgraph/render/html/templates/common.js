// What every page has: helpers and tooltips.
"use strict";

/** Create an element from a selector such as "td.size". Children that are strings become text, never markup. */
function make(selector, properties = {}, ...children) {
  const [name, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

const pageData = (root, name) =>
  JSON.parse(root.querySelector(`script[data-name="${name}"]`)?.textContent ?? "null");
const formatCount = (number) => number.toLocaleString("en-US");

/** Format bytes as Python's format_size does, which rounds a tie to the even digit. */
function formatSize(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const units = ["KiB", "MiB", "GiB", "TiB"];
  let size = bytes / 1024;
  while (size >= 1023.95 && units.length > 1) {
    size /= 1024;
    units.shift();
  }
  return `${(size % 1 === 0.25 ? size - 0.01 : size).toFixed(1)} ${units[0]}`;
}

{
  const tip = make("div", { id: "tip", role: "tooltip", hidden: true });
  document.body.append(tip);

  const show = (target, x, y) => {
    const owner = target.closest?.("[data-tip]");
    tip.hidden = !owner;
    if (!owner) return;
    tip.textContent = owner.dataset.tip;
    tip.style.left = "0";
    const { width, height } = tip.getBoundingClientRect();
    tip.style.left = `${Math.max(4, Math.min(x + 12, innerWidth - width - 20))}px`;
    tip.style.top = `${y + height + 20 < innerHeight ? y + 16 : Math.max(4, y - height - 36)}px`;
  };
  addEventListener("pointermove", (event) => show(event.target, event.clientX, event.clientY));
  addEventListener("focusin", ({ target }) => {
    const { left, bottom } = target.getBoundingClientRect();
    if (target.matches(":focus-visible")) show(target, left, bottom - 10);
  });
  addEventListener("keydown", (event) => (tip.hidden ||= event.key === "Escape"));
  for (const type of ["wheel", "pointerdown", "focusout"]) {
    addEventListener(type, () => (tip.hidden = true), { passive: true });
  }
}
