// The table of storages: search, sort, and a page of rows at a time.

/** Return the storages of a view, largest first. The first seven fields are the table's columns. */
function storagesOf(view) {
  view.storages ??= (pageData(view, "storages") ?? []).map((values) => {
    const [bytes, device, tensor, verdict, path, site, id, key, cell, others] = values;
    const labels = [tensor, ...others].map(comparable);
    const text = comparable([formatSize(bytes), device, ...labels, verdict, path, site, id].join(" "));
    return { values, bytes, device, tensor, others, verdict, path, site, id, key, cell, labels, text };
  });
  return view.storages;
}

widgets.push((view) => {
  const FIRST_ROWS = 15;
  const MORE_ROWS = 200;
  const SITE = 5;
  const find = (selector) => view.querySelector(`#storages ${selector}`);
  if (!find("table")) return () => {};
  const headings = [...find("thead tr").children];
  const storages = storagesOf(view);
  const hasSites = storages.some(({ site }) => site);
  headings[SITE].hidden = !hasSites;
  let [limit, shown, found] = [FIRST_ROWS, null, []];

  const row = ({ bytes, device, tensor, others, verdict, path, site, id, key }) => {
    const badge = make(`span.badge.${verdict}`, {}, verdict);
    const place = answerLink(key, make("code", {}, path));
    const file = make("code", { title: site }, site.replace(/^.*[\\/]/, ""));
    const label = make("code", { title: others.join("\n") }, tensor);
    const cells = [formatSize(bytes), device, label, badge, place, file, `${id}`];
    const hidden = (at) => at === SITE && !hasSites;
    return make("tr", {}, ...cells.map((cell, at) => make("td", { hidden: hidden(at) }, cell)));
  };
  const show = () => {
    const bytes = found.reduce((sum, storage) => sum + storage.bytes, 0);
    find("tbody").replaceChildren(...found.slice(0, limit).map(row));
    find(".more").hidden = found.length <= limit;
    find("[role=status]").textContent =
      `${formatCount(found.length)} of ${formatCount(storages.length)} match, ${formatSize(bytes)}`;
  };

  // The order is a column's number from 1, which is negative if it descends.
  headings.forEach((heading, at) => {
    heading.addEventListener("click", () => {
      const was = heading.ariaSort ?? (at === 0 ? "ascending" : "descending");
      const sort = (was === "ascending" ? -1 : 1) * (at + 1);
      address.change({ sort, at: "storages" }, { replace: true });
    });
  });
  find("input").addEventListener("input", ({ target }) => {
    address.change({ search: target.value, at: "storages" }, { replace: address.read().has("search") });
  });
  find("input").addEventListener("keydown", (event) => {
    if (event.key === "Escape") event.preventDefault(); // the browser would erase the search
  });
  find(".more").addEventListener("click", () => {
    limit += MORE_ROWS;
    show();
  });

  return (state) => {
    const [query, sort] = [state.get("search") ?? "", Number(state.get("sort")) || -1];
    if (shown === `${sort} ${query}`) return;
    [limit, shown] = [FIRST_ROWS, `${sort} ${query}`];
    if (find("input").value !== query) find("input").value = query;
    const [column, sign, matches] = [Math.abs(sort) - 1, Math.sign(sort), matcher(query)];
    headings.forEach((heading, at) => {
      heading.ariaSort = at !== column ? null : sign > 0 ? "ascending" : "descending";
    });
    found = storages.filter(matches);
    found.sort(({ values: a }, { values: b }) => sign * ((a[column] > b[column]) - (a[column] < b[column])));
    show();
  };
});
