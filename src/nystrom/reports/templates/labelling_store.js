// The labels: those of the file that this sheet was made with, and what any sheet about the same data has added.
// Each row has an entry of its own in the browser's storage, so that no tab writes over another's rows.

const inFile = new Map(data.earlier);
const PREFIX = `nystrom ${data.key} `;
// What the browser refuses to store lasts until the page is closed.
const unstored = new Map();

function read(name) {
  if (unstored.has(name)) return unstored.get(name);
  try {
    return JSON.parse(localStorage.getItem(PREFIX + name));
  } catch {
    return null;
  }
}

function write(name, value) {
  try {
    localStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    unstored.set(name, value);
  }
}

function storedIds() {
  let keys = [];
  try {
    keys = Object.keys(localStorage).filter(key => key.startsWith(PREFIX)).map(key => key.slice(PREFIX.length));
  } catch {}
  return [...keys, ...unstored.keys()].filter(name => name.startsWith("row ")).map(name => name.slice(4)).sort();
}

// A row's classes; an empty list for "none of these", and null if it has no label.
function labelOf(id) {
  const entry = read("row " + id), filed = inFile.get(id) ?? null;
  // A label that the browser has never seen on this row was put in the file by hand, and so is the newer one.
  const edited = filed && entry && !entry.seen.includes(filed.join("|"));
  return entry && !edited ? entry.label : filed;
}

function setLabel(id, label, summary) {
  const entry = read("row " + id), known = [labelOf(id), inFile.get(id), label].filter(Boolean);
  const seen = new Set([...(entry?.seen ?? []), ...known.map(each => each.join("|"))]);
  write("row " + id, {label, seen: [...seen], summary: summary ?? entry?.summary});
  write("draft " + id, null);
}

function allLabels() {
  const ids = new Set([...inFile.keys(), ...storedIds()]);
  return new Map([...ids].map(id => [id, labelOf(id)]).filter(([, label]) => label));
}

function renamed(name) {
  return new Map(read("renamed")).get(name) ?? name;
}

// Giving a class the name of another merges the two.
function rename(before, after) {
  for (const [id, label] of allLabels()) {
    if (label.includes(before)) setLabel(id, [...new Set(label.map(name => name === before ? after : name))]);
  }
  const earlier = (read("renamed") ?? []).map(([from, to]) => [from, to === before ? after : to]);
  write("renamed", [...earlier, [before, after]].filter(([from]) => from !== after));
  write("order", (read("order") ?? []).map(name => name === before ? after : name));
}

// Each class and its number of rows, in an order that keeps the keys as they are.
function classCounts(labels) {
  const counts = new Map([...data.classes.map(name => [renamed(name), 0]), ...data.fixed]);
  for (const name of [...labels.values()].flat()) counts.set(name, (counts.get(name) ?? 0) + 1);
  const order = [...new Set([...(read("order") ?? []), ...counts.keys()])].filter(name => counts.has(name));
  return new Map(order.map(name => [name, counts.get(name)]));
}

// A spreadsheet would run a cell that starts like a formula. The apostrophe is dropped when the file is read.
function cell(text) {
  const runs = /^[\t\r]|^\s*[=+\-@＝＋－＠]/.test(text) && !/^[+-]?[0-9.]+$/.test(text);
  return '"' + (runs ? "'" : "") + text.replaceAll('"', '""') + '"';
}

// The last column says how the label is meant, so that a comma in a name, or two labels on every row, are not guessed at.
function asFile(labels) {
  const several = data.task === "multilabel" || [...labels.values()].some(label => label.length > 1);
  const numbers = data.task === "regression" || [...labels.values()].flat().every(isNumber);
  const task = several ? "multilabel" : numbers ? "" : "classification";
  const rows = [...labels].map(([id, label]) =>
    label.length || several ? [id, label.join("|") || "|", task] : [id, "", "none of these"]);
  return ["\ufeffid,label,meaning", ...rows.map(row => row.map(cell).join(","))].join("\n") + "\n";
}

function isNumber(text) {
  return /^[+-]?[\d.,]*\d(e[+-]?\d+)?$/i.test(text);
}
