// The page: a card for each row, and the list of classes.

const byId = id => document.getElementById(id);
const cards = () => [...document.querySelectorAll("main article")];
const fieldOf = card => card.querySelector("input");
const partsOf = text => text.split("|").map(part => part.trim()).filter(Boolean);
const shownAs = label => label?.join(" | ") ?? "";
const guessOf = card => partsOf(card.dataset.guess).map(renamed);
const SHOWN_CHOICES = 5;

let counts = new Map();
let current = null;
// Which of several classes that start alike the arrow keys have reached; -1 for none.
let choice = -1;

// A class's key is its place in the list, unless that could be taken for a class's own name.
function keys() {
  const names = data.task === "regression" ? [] : [...counts.keys()];
  return new Map(names.some(isNumber) ? [] : names.map((name, place) => [String(place + 1), name]));
}

// The classes that a typed part may mean. A class that only this row has is no match, so that a typo can be corrected.
function matches(part, card) {
  if (counts.has(part)) return [part];
  if (keys().has(part)) return [keys().get(part)];
  if (isNumber(part)) return [];
  const own = labelOf(card.dataset.id) ?? [], start = part.toLowerCase();
  const given = new Set(data.classes.map(renamed).filter(name => !data.fromFile.includes(name)));
  const names = [...counts].filter(([name, count]) => given.has(name) || count > own.includes(name)).map(([name]) => name);
  const equal = names.filter(name => name.toLowerCase() === start);
  const starting = names.filter(name => name.toLowerCase().startsWith(start));
  const byLaterWord = names.filter(name => name.toLowerCase().split(/[\s_-]+/).some(word => word.startsWith(start)));
  return [equal, starting, byLaterWord].find(found => found.length) ?? [];
}

// What Enter would do on a card: the label that it gives, or else the choices between which it cannot decide.
function reading(card) {
  const parts = partsOf(fieldOf(card).value), guess = guessOf(card);
  if (!parts.length) {
    if (draftOf(card.dataset.id) !== null || labelOf(card.dataset.id)) {
      return {label: [], hint: `Enter: none of these. Esc brings back the ${labelOf(card.dataset.id) ? "label" : "guess"}.`};
    }
    return guess.length ? {label: guess, hint: `Enter accepts the guess: ${shownAs(guess)}.`} : {hint: "Type a class."};
  }
  const found = parts.map(part => matches(part, card)), open = found.findIndex(each => each.length > 1);
  const choices = found[open] ?? [];
  if (choice >= 0 && open >= 0) found[open] = [choices[choice % choices.length]];
  const literal = parts.filter(part => !counts.has(part));
  const otherwise = literal.length ? ` Shift+Enter adds the new class ${shownAs(literal)}.` : "";
  const slipped = keys().size ? parts.find(part => /^\d+$/.test(part) && !keys().has(part)) : undefined;
  if (slipped) return {hint: `No class has the key ${slipped}.${otherwise}`};
  if (found.some(each => each.length > 1)) {
    const listed = choices.slice(0, SHOWN_CHOICES).join(", ") + (choices.length > SHOWN_CHOICES ? ", …" : "");
    return {choices, hint: `Type on, or choose with ↓: ${listed}.${otherwise}`};
  }
  const label = [...new Set(found.map((each, place) => each[0] ?? parts[place]))];
  const fresh = label.filter(name => !counts.has(name) && !isNumber(name));
  return {label, choices, hint: fresh.length ? `Enter adds the new class ${shownAs(fresh)}.` : `Enter: ${shownAs(label)}.${otherwise}`};
}

function showCard(card) {
  const label = labelOf(card.dataset.id), draft = draftOf(card.dataset.id), field = fieldOf(card);
  const text = draft ?? shownAs(label);
  if (field.value !== text) field.value = text;
  field.placeholder = draft !== null ? "" : label ? "None of these" : shownAs(guessOf(card));
  card.className = draft ? "unfinished" : label && draft === null ? "done" : "";
  const resting = draft ? "Not entered yet, so it will not be saved." : "";
  card.querySelector(".hint").textContent = field === document.activeElement ? reading(card).hint : resting;
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function showClass(name, count, key) {
  const item = element("li"), button = element("button", {className: "name", textContent: name, tabIndex: -1});
  button.onclick = () => current && enter(current, [name]);
  item.append(...(key ? [element("kbd", {textContent: key})] : []), button, element("span", {className: "count", textContent: count}));
  // A class that the data itself has would stay there under its old name.
  if (data.fixed.some(([fixed]) => fixed === name)) return item;
  const start = element("button", {className: "rename", textContent: "Rename", title: "Another class's name merges the two."});
  start.onclick = () => {
    const field = element("input", {value: name, ariaLabel: `The new name of ${name}`});
    field.onkeydown = event => {
      const [after, ...others] = partsOf(field.value);
      if (event.key === "Enter" && !event.isComposing && after && !others.length) rename(name, after);
      else if (event.key !== "Escape") return;
      show();
    };
    item.replaceChildren(field, element("span", {className: "small", textContent: "Enter renames or merges."}));
    field.select();
  };
  item.append(start);
  return item;
}

// Rows that another sheet labelled get a card too, with the start of their text.
function addCards() {
  const shown = new Set(cards().map(card => card.dataset.id));
  for (const id of new Set(storedIds().filter(id => !shown.has(id) && labelOf(id)))) {
    const card = byId("blank").content.firstElementChild.cloneNode(true);
    card.dataset.id = id;
    card.querySelector(".id").textContent = `id ${id}`;
    fieldOf(card).ariaLabel = `The label of ${id}`;
    card.prepend(element("blockquote", {dir: "auto", textContent: entryOf(id).summary ?? ""}));
    byId("earlier").append(card);
    listen(card);
  }
  byId("earlier-title").hidden = !byId("earlier").children.length;
}

function show() {
  const labels = allLabels();
  counts = classCounts(labels);
  const keyOf = new Map([...keys()].map(([key, name]) => [name, key]));
  const listed = data.task === "regression" ? [] : [...counts];
  byId("classes").replaceChildren(...listed.map(([name, count]) => showClass(name, count, keyOf.get(name))));
  addCards();
  cards().forEach(showCard);
  const fresh = [...byId("new").children], done = fresh.filter(card => labels.has(card.dataset.id)).length;
  byId("count").textContent = `${done} of ${fresh.length} labelled, and ${labels.size - done} earlier.`;
  const rejected = [...labels.values()].filter(label => !label.length).length;
  if (rejected) byId("count").append(` None of these: ${rejected}.`);
  byId("warning").textContent = unstored.size ? "This browser keeps nothing over a reload. Save before you leave." : "";
}

function enter(card, label) {
  setLabel(card.dataset.id, label, card.querySelector("blockquote, table")?.innerText.slice(0, 300));
  write("order", [...classCounts(allLabels()).keys()]);
  const next = cards()[cards().indexOf(card) + 1];
  show();
  current = null;
  (next?.parentElement === card.parentElement ? fieldOf(next) : byId("save")).focus();
  if (document.activeElement === (next && fieldOf(next))) current = next;
}

function listen(card) {
  const field = fieldOf(card), id = card.dataset.id;

  function keepDraft() {
    choice = -1;
    keepDraftOf(id, field.value && field.value === shownAs(labelOf(id)) ? null : field.value);
    showCard(card);
  }

  field.oninput = keepDraft;
  field.onfocus = () => {
    [current, choice] = [card, -1];
    showCard(card);
  };
  field.onblur = () => {
    // Whole names of known classes need no Enter. A field that was only cleared keeps its label.
    const draft = draftOf(id), parts = partsOf(field.value);
    if (draft && parts.length && parts.every(part => counts.has(part))) setLabel(id, [...new Set(parts)]);
    else if (draft === "") keepDraftOf(id, null);
    showCard(card);
  };
  field.onkeydown = event => {
    if (event.isComposing) return;
    const {label, choices} = reading(card), typed = partsOf(field.value);
    if (["Backspace", "Delete"].includes(event.key) && !field.value) keepDraft();
    else if (event.key === "Escape") keepDraftOf(id, null);
    else if (event.key === "ArrowDown" && choices?.length) choice += 1;
    else if (event.key === "ArrowUp" && choices?.length) choice = Math.max(-1, choice - 1);
    else if (event.key === "Enter" && event.shiftKey && typed.length) enter(card, [...new Set(typed)]);
    else if (event.key === "Enter" && label) enter(card, label);
    else return;
    event.preventDefault();
    showCard(card);
  };
  card.querySelector(".none").onclick = () => enter(card, []);
}

byId("save").onclick = () => {
  show();
  const labels = allLabels(), unfinished = document.querySelectorAll(".unfinished").length;
  if (labels.size) {
    const href = URL.createObjectURL(new Blob([asFile(labels)], {type: "text/csv"}));
    element("a", {href, download: "labels.csv"}).click();
    markAsSaved(labels);
  }
  if (unfinished) byId("warning").textContent = `Not saved: ${unfinished} typed but not entered, in a dashed frame.`;
  else if (!labels.size) byId("warning").textContent = "There is nothing to save yet. Label a row first.";
};

// Another tab has written.
addEventListener("storage", show);
mergeFile();
// A field that was only cleared does not stay so over a reload.
for (const {dataset} of cards()) if (draftOf(dataset.id) === "") keepDraftOf(dataset.id, null);
cards().forEach(listen);
show();
const first = cards().find(card => !labelOf(card.dataset.id));
if (first) fieldOf(first).focus();
