// Filters and search. The address holds their state, so that a view can be linked to.

const MENUS = ["standing", "word", "suite", "target", "kind"];
// What a click in a grid sets. These narrow the list alone.
const PICKS = ["operator", "overload", "dtype", "otherDtypes", "lane"];
const GRID_STATE = ["view", "grid"];
const form = byId("filters");
const state = {};

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of ["search", ...MENUS, ...PICKS, ...GRID_STATE]) state[name] = given.get(name) ?? "";
  for (const name of ["search", ...MENUS]) form.elements[name].value = state[name];
  draw();
}

function change(changes) {
  Object.assign(state, changes);
  const given = new URLSearchParams(Object.entries(state).filter(([, value]) => value));
  draw();
  history.replaceState(null, "", `#${given}`);
}

function pick(wanted) {
  change({...Object.fromEntries(PICKS.map(name => [name, ""])), ...wanted});
  byId("grid").querySelector("[aria-pressed=true]")?.focus({preventScroll: true});
  if (PICKS.some(name => state[name])) byId("found").scrollIntoView({block: "nearest"});
}

function draw() {
  const words = state.search.toLowerCase().split(/\s+/).filter(Boolean);
  const menus = MENUS.filter(name => state[name]);
  const filtered = ROWS.filter(row =>
    menus.every(name => row[name] === state[name]) && words.every(word => row.searchText.includes(word)));
  (state.view === "dtypes" ? dtypeGrid : operatorMatrix)(filtered);
  for (const tab of document.querySelectorAll(".tab")) {
    tab.setAttribute("aria-pressed", tab.dataset.view === state.view);
  }

  const lane = LANES.find(other => other.name === state.lane);
  const exact = ["overload", "dtype", "otherDtypes"].filter(name => state[name]);
  listResults(filtered.filter(row =>
    (!lane || inLane(row, lane))
    && (!state.operator || row.listedUnder.includes(state.operator))
    && exact.every(name => row[name] === state[name])));
  const picked = [state.operator, ...exact.map(name => state[name]), lane?.target].filter(Boolean);
  byId("picked").replaceChildren(picked.length
    ? html("button", {type: "button", title: "Show all", click: () => pick({})}, `${picked.join(" · ")} ×`)
    : "");
}

for (const name of MENUS) {
  const values = [...new Set(ROWS.map(row => row[name]))].filter(Boolean);
  if (name !== "standing") values.sort();
  form.elements[name].append(...values.map(value => html("option", {value}, value)));
}
for (const tab of document.querySelectorAll(".tab")) {
  tab.onclick = () => pick({view: tab.dataset.view});
  if (tab.dataset.view === "dtypes") tab.hidden = !ROWS.some(row => row.overload);
}
for (const link of document.querySelectorAll("[data-jump]")) {
  link.addEventListener("click", () => byId("explorer").scrollIntoView());
}
form.oninput = ({target}) => change({[target.name]: target.value});
form.onsubmit = event => event.preventDefault();
form.onreset = () => pick(Object.fromEntries(["search", ...MENUS].map(name => [name, ""])));
addEventListener("hashchange", readAddress);
addEventListener("keydown", event => {
  if (event.key !== "/" || event.target === form.elements.search) return;
  event.preventDefault();
  form.elements.search.focus();
});
byId("no-script").remove();
byId("explorer").hidden = false;
readAddress();
