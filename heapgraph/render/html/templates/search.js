// Reads a search. A shape may be written in any usual way, and it, a dtype and a number match only themselves.

const SIZES = String.raw`\d+(?:[,x×]\d+)*`;
const DTYPE = String.raw`(?:b?float|u?int|complex)\d\w*|bool\b`;
const SHAPE = new RegExp(String.raw`^(${DTYPE})?([\[(])?(${SIZES})?(,?)([\])])?$`);

/** Put a query or a row's text into the form in which they are compared: lower case, with lists of numbers closed up. */
const comparable = (text) => text.toLowerCase().replace(/(?<=\d)\s*,\s*(?=[\d\])])/g, ",");

/** Split a query at the spaces that are outside brackets. */
function termsOf(query) {
  const terms = [""];
  let depth = 0;
  for (const letter of query) {
    depth = Math.max(0, depth + "[(".includes(letter) - "])".includes(letter));
    if (depth || /\S/.test(letter)) terms[terms.length - 1] += letter;
    else terms.push("");
  }
  return terms.filter(Boolean);
}

/** Return a test of a row's tensors if a term is a shape, such as "(8,64)" or "int8[8,". Otherwise return null. */
function shapeTest(term) {
  const bare = term.replace(/\s/g, "").replace(/^torch\.size\((.*?)\)?$/, "$1");
  const [, dtype, opener, sizes = "", comma, closer] = SHAPE.exec(bare) ?? [];
  if (opener ? !sizes && !closer : dtype || closer || !/\d\D/.test(sizes + comma)) return null;
  const start = `[${sizes.replace(/\D/g, ",")}`;
  const isWhole = closer || (!opener && !comma);
  const endings = isWhole ? ["]"] : comma ? [",", "]"] : [""];
  const fits = (label) => endings.some((end) => label.includes(start + end)) && (!dtype || label.startsWith(`${dtype}[`));
  return ({ labels }) => labels.some(fits);
}

/** Return a test for some text in a row. "[*]" stands for any index or key, as in a holder's name. */
function textTest(term) {
  const pieces = term.split("[*]").map((piece) => piece.replace(/[^\w]/g, "\\$&"));
  const isDtype = /^(?:b?float|u?int|complex)(?:\d|$)/.test(term);
  const before = isDtype ? "(?<![a-z])" : /^\d/.test(term) ? String.raw`(?<![\d.])` : "";
  const after = /\d$/.test(term) && !isDtype ? String.raw`(?!\d)` : "";
  const pattern = new RegExp(before + pieces.join(String.raw`\[.*?\]`) + after);
  return ({ text }) => pattern.test(text);
}

/** Turn a query into a test of a row, which has `text`, and the `labels` of its tensors, such as "float32[8,64]". */
function matcher(query) {
  const written = comparable(query.trim());
  const tidied = written.replace(new RegExp(String.raw`\btorch\.(?=${DTYPE})`, "g"), "").replace(/(?<=\d)\s*([x×])\s*(?=\d)/g, "$1");
  const terms = termsOf(tidied);
  const tests = terms.map((term) => shapeTest(term) ?? textTest(term));
  // A key may look like anything, so a query that is more than a shape also matches as it stands.
  const verbatim = terms.length === 1 && shapeTest(terms[0]) ? () => false : textTest(written);
  return (row) => tests.every((test) => test(row)) || verbatim(row);
}
