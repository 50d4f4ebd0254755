// The view is kept in the address, after the "#", so that a reload, Back and a link all restore it.
const address = {
  listeners: [],
  read: () => new URLSearchParams(location.hash.slice(1)),

  /** Change some parts of the view. An empty value removes its part. */
  change(parts, { replace = false, scroll = false } = {}) {
    const state = address.read();
    for (const [name, value] of Object.entries(parts)) {
      if (value === "") state.delete(name);
      else state.set(name, value);
    }
    const isSame = `${state}` === `${address.read()}`;
    const [page] = location.href.split("#"); // in an iframe, a relative address is the outer page's
    history[replace || isSame ? "replaceState" : "pushState"]("seen", "", `${page}#${state}`);
    address.announce(scroll);
  },

  announce(scroll) {
    const state = address.read();
    for (const listener of address.listeners) listener(state, scroll);
  },
};

{
  const system = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const isDark = () => (dataset.theme ? dataset.theme === "dark" : system.matches);
  const label = () => {
    document.getElementById("theme").textContent = isDark() ? "Light theme" : "Dark theme";
  };
  address.listeners.push((state) => {
    dataset.theme = state.get("theme") ?? dataset.theme ?? "";
    queueMicrotask(label); // another listener may yet replace the top bar
  });
  system.addEventListener("change", label);
  addEventListener("click", ({ target }) => {
    if (target.id === "theme") address.change({ theme: isDark() ? "light" : "dark" }, { replace: true });
  });

  // Back keeps the theme, and the browser restores the scrolling. A new address brings its own.
  addEventListener("popstate", () => {
    const isNew = history.state === null;
    const theme = (isNew && address.read().get("theme")) || dataset.theme;
    address.change({ theme }, { replace: true, scroll: isNew });
  });
  addEventListener("DOMContentLoaded", () => {
    const isNew = history.state === null;
    history.replaceState("seen", "");
    address.announce(isNew);
  });
}
