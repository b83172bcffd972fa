// Filters and search. The address holds their state, so that a view can be linked to.

const MENUS = ["standing", "word", "suite", "target", "kind"];
const FILTERS = ["search", ...MENUS];
// What a click in a grid sets. These narrow the list alone.
const PICKS = ["operator", "overload", "dtype", "otherDtypes", "lane"];
const GRID_STATE = ["view", "grid"];
const form = byId("filters");
const state = {};
// The letters of one search share one entry in the history.
let isTyping = false;

const blank = names => Object.fromEntries(names.map(name => [name, ""]));
const address = fields => `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const name of [...FILTERS, ...PICKS, ...GRID_STATE, "result"]) state[name] = given.get(name) ?? "";
  isTyping = false;
  draw();
  if (state.result) showAddressedResult();
  else showTopOf(byId("explorer"));
}

function change(changes, {typed = false} = {}) {
  const before = address(state);
  Object.assign(state, {result: ""}, changes);
  const isSameEntry = (typed && isTyping) || address(state) === before;
  history[isSameEntry ? "replaceState" : "pushState"](null, "", address(state));
  isTyping = typed;
  draw();
  showTopOf(byId("explorer"));
}

function noteOpenResult(key) {
  state.result = key;
  history.replaceState(null, "", address(state));
}

function showTopOf(element) {
  if (element.getBoundingClientRect().top < 0) element.scrollIntoView();
}

// `focusWithin` is redrawn, so the focus goes to the control that took the old one's place.
function pick(wanted, focusWithin) {
  const place = [...focusWithin?.querySelectorAll("button") ?? []].indexOf(document.activeElement);
  const {scrollTop, scrollLeft} = byId("grid");
  change({...blank(PICKS), ...wanted});
  if (focusWithin === byId("grid")) focusWithin.scrollTo(scrollLeft, scrollTop);
  (focusWithin?.querySelector("[aria-pressed=true]") ?? focusWithin?.querySelectorAll("button")[place])
    ?.focus({preventScroll: true});
  if (PICKS.some(name => state[name])) byId("found").scrollIntoView({block: "nearest"});
}

function drawMenus() {
  if (form.elements.search.value !== state.search) form.elements.search.value = state.search;
  for (const name of MENUS) {
    const menu = form.elements[name];
    menu.querySelector(".absent")?.remove();
    if (![...menu.options].some(option => option.value === state[name])) {
      menu.append(html("option", {value: state[name], class: "absent"}, `${state[name]} (none)`));
    }
    menu.value = state[name];
  }
}

function draw() {
  drawMenus();
  const words = state.search.toLowerCase().split(/\s+/).filter(Boolean);
  const menus = MENUS.filter(name => state[name]);
  const filtered = ROWS.filter(row =>
    menus.every(name => row[name] === state[name]) && words.every(word => searchText(row).includes(word)));
  const view = state.view === "dtypes" && HAS_DTYPES ? "dtypes" : "";
  (view ? dtypeGrid : operatorMatrix)(filtered);
  byId("grid").scrollTo(0, 0);
  for (const tab of document.querySelectorAll(".tab")) tab.setAttribute("aria-pressed", tab.dataset.view === view);

  const lane = LANES.find(other => other.name === state.lane);
  const exact = ["overload", "dtype", "otherDtypes"].filter(name => state[name]);
  listResults(filtered.filter(row =>
    (!state.lane || (lane && inLane(row, lane)))
    && (!state.operator || row.listedUnder.includes(state.operator))
    && exact.every(name => row[name] === state[name])));
  const picked = PICKS.map(name => state[name]).filter(Boolean).join(" · ");
  const unpick = () => {
    pick({});
    byId("found").focus();
  };
  byId("picked").replaceChildren(picked && html("button", {type: "button", title: "Show all", click: unpick}, `${picked} ×`));
}

function whyEmpty() {
  if (!ROWS.length) return "This run has no results.";
  const asked = [...FILTERS, ...PICKS].filter(name => state[name]).map(name => `“${state[name]}”`);
  return `No result fits ${asked.join(" and ")}. Press Clear to see all ${counted(ROWS.length, "result")}.`;
}

for (const name of MENUS) {
  const values = [...new Set(ROWS.map(row => row[name]))].filter(Boolean);
  if (name !== "standing") values.sort();
  form.elements[name].append(...values.map(value => html("option", {value}, value)));
}
for (const tab of document.querySelectorAll(".tab")) {
  tab.onclick = () => pick({view: tab.dataset.view});
  if (tab.dataset.view === "dtypes") tab.hidden = !HAS_DTYPES;
}
for (const link of document.querySelectorAll("[data-jump]")) {
  link.addEventListener("click", event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    change({...blank(Object.keys(state)), ...Object.fromEntries(new URLSearchParams(link.hash.slice(1)))});
    byId("explorer").scrollIntoView();
    byId("found").focus();
  });
}
byId("skip").onclick = () => byId("found").focus();
form.oninput = ({target}) => change({[target.name]: target.value}, {typed: target.name === "search"});
form.onsubmit = event => event.preventDefault();
form.onreset = event => {
  event.preventDefault();
  pick(blank(FILTERS));
};
addEventListener("hashchange", readAddress);
addEventListener("keydown", event => {
  if (event.key !== "/" || event.target === form.elements.search) return;
  event.preventDefault();
  form.elements.search.focus();
});
// The browser's old position would be in a list that is drawn anew.
history.scrollRestoration = "manual";
oneTabStop(byId("targets").querySelector("table"));
byId("no-script").remove();
byId("explorer").hidden = byId("skip").hidden = false;
readAddress();
