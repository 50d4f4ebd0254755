// Reads a search, in which a shape may be written in any usual way and matches only itself.

const SHAPES = new RegExp(
  [
    String.raw`(?:torch\.size\(\s*)?[\[(]\s*(\d+(?:\s*[,x×]\s*\d+)*)\s*,?\s*(?:([\])])\)?|$)`,
    String.raw`(?<![\w.:])(\d+(?:(?:\s*[,x×]\s*\d+)+,?|,))(?![\w.])`,
  ].join("|"),
  "g",
);
const TORCH_DTYPE = /\btorch\.(?=(?:b?float|u?int|complex)\d|bool\b)/g;
const NO_DIMENSIONS = /torch\.size\(\[\]\)|(?<!\S)\(\)/g;

/** Turn a query into a predicate on a row's text and its tensors' labels, such as "float32[8, 64]". */
function matcher(query) {
  const tests = [];
  const plain = query.toLowerCase().replace(TORCH_DTYPE, "").replace(NO_DIMENSIONS, "[]");
  const words = plain.replace(SHAPES, (whole, bracketed, closer, bare, at, all) => {
    const sizes = (bracketed ?? bare).match(/\d+/g).join(", ");
    // "history[3]" is an entry of a list, and "float32[3]" is in the text as it stands.
    if (/^\[\d+\]?$/.test(whole) && /[\w\]]/.test(all[at - 1] ?? "")) return whole;
    const isWhole = closer || (bare && !bare.endsWith(","));
    const wanted = isWhole ? [`[${sizes}]`] : whole.endsWith(",") ? [`[${sizes},`, `[${sizes}]`] : [`[${sizes}`];
    tests.push((text, labels) => wanted.some((shape) => labels.includes(shape)));
    return " ";
  });
  for (const word of words.split(/\s+/)) {
    const pieces = word.split("[*]").map((piece) => piece.replace(/[^\w]/g, "\\$&"));
    const pattern = new RegExp(pieces.join(String.raw`\[.*?\]`)); // as in a holder's name
    tests.push((text) => pattern.test(text));
  }
  return (text, labels) => tests.every((test) => test(text, labels));
}
