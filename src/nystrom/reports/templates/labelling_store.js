// The labels: those of the file that this sheet was made with, and what any sheet about the same data has added.
// Each row has an entry of its own in the browser's storage, so that no tab writes over another's rows.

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

// A row number is stored with the mark of its file, so that it stays on its row when another file is added.
function storedId(id) {
  const [start, mark] = data.marks.find(([start]) => id.startsWith(start) && /^\d+$/.test(id.slice(start.length))) ?? [];
  return mark ? `${mark}#${id.slice(start.length)}` : id;
}

// The id on this sheet; null for a row of a file that is no longer there.
function shownId(stored) {
  const [, mark, number] = stored.match(/^([0-9a-f]{16})#(\d+)$/) ?? [];
  const file = data.marks.find(each => each[1] === mark);
  return !mark ? stored : file ? file[0] + number : null;
}

const entryOf = id => read("row " + storedId(id));
const keepEntry = (id, entry) => write("row " + storedId(id), entry);
const draftOf = id => read("draft " + storedId(id));
const keepDraftOf = (id, text) => write("draft " + storedId(id), text);
const same = (one, other) => JSON.stringify(one ?? null) === JSON.stringify(other ?? null);

function storedIds() {
  let keys = [];
  try {
    keys = Object.keys(localStorage).filter(key => key.startsWith(PREFIX)).map(key => key.slice(PREFIX.length));
  } catch {}
  const rows = [...keys, ...unstored.keys()].filter(name => name.startsWith("row ")).map(name => shownId(name.slice(4)));
  return rows.filter(id => id !== null && entryOf(id)).sort();
}

// Take in the file that this sheet was made with, unless the browser knows a newer one.
// Each row's entry remembers what the last file had for it, so a row that differs now was edited there.
function mergeFile() {
  const inFile = new Map(data.file.labels), isNewer = data.file.changed > (read("file changed") ?? 0);
  const stored = isNewer ? storedIds() : [];
  // A file that has most of what was saved since is that saved file, and whatever it lacks was deleted.
  const waiting = stored.filter(id => entryOf(id).saved.length);
  const arrived = waiting.filter(id => entryOf(id).saved.some(label => same(label, inFile.get(id))));
  const isSavedFile = 2 * arrived.length > waiting.length;
  for (const id of new Set([...inFile.keys(), ...stored])) {
    const entry = entryOf(id), filed = inFile.get(id) ?? null;
    if (entry && !isNewer) continue;
    const wasSaved = entry?.saved.some(label => same(label, filed));
    const edited = !entry || (!wasSaved && (!same(filed, entry.filed) || (isSavedFile && entry.saved.length)));
    // Another file, such as one with a few rows of a colleague, must not empty the browser.
    const deleted = filed === null && edited && (isSavedFile || stored.filter(each => inFile.has(each)).length > stored.length / 2);
    if (edited && (filed !== null || deleted)) keepEntry(id, {label: filed, filed, saved: [], summary: entry?.summary});
    else keepEntry(id, {...entry, filed, saved: wasSaved && same(filed, entry.saved.at(-1)) ? [] : entry.saved});
  }
  if (!isNewer) return;
  write("file changed", data.file.changed);
  write("renamed", [...new Map([...data.file.renamed, ...(read("renamed") ?? [])])]);
}

// A row's classes; an empty list for "none of these", and null if it has no label.
function labelOf(id) {
  return entryOf(id)?.label ?? null;
}

function setLabel(id, label, summary) {
  const entry = entryOf(id) ?? {filed: null, saved: []};
  keepEntry(id, {...entry, label, summary: summary ?? entry.summary});
  keepDraftOf(id, null);
  // A name that is used again is a class again.
  write("renamed", (read("renamed") ?? []).filter(([from]) => !label.includes(from)));
}

function allLabels() {
  return new Map(storedIds().map(id => [id, labelOf(id)]).filter(([, label]) => label));
}

function markAsSaved(labels) {
  for (const [id, label] of labels) {
    const entry = entryOf(id);
    if (entry.saved.length || !same(label, entry.filed)) keepEntry(id, {...entry, saved: [...entry.saved, label]});
  }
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
  // The next fit is given the same class names, and must know which of them are gone.
  const named = new Set([...data.named, ...data.file.renamed.map(([from]) => from)]);
  for (const [from, to] of read("renamed") ?? []) if (named.has(from)) rows.push(["", to, `renamed from ${from}`]);
  return ["\ufeffid,label,meaning", ...rows.map(row => row.map(cell).join(","))].join("\n") + "\n";
}

function isNumber(text) {
  return /^[+-]?[\d.,]*\d(e[+-]?\d+)?$/i.test(text);
}
