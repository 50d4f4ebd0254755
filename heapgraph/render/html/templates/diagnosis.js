// Folds the cards of a diagnosis, from the last, until all of it is on the first screen. The first stays open.
widgets.push((view) => {
  const diagnosis = view.querySelector("main > #diagnosis:first-of-type");
  const [, ...cards] = diagnosis?.querySelectorAll(".diagnosis > .finding") ?? [];
  while (cards.length && diagnosis.getBoundingClientRect().bottom + scrollY > innerHeight) cards.pop().open = false;
  return () => {};
});
