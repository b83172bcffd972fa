// The list of results, and all that is known of each.

const PAGE_LENGTH = 50;

function resultItem(row) {
  const summary = html("summary", {},
    mark(row.standing),
    html("span", {class: "name"}, html("b", {}, row.case), " ", html("small", {}, row.suite)),
    html("span", {class: "where"}, `${row.target} `, kindBadge(row.kind)),
    row.headline !== null && html("span", {class: "why"},
      html("span", {class: "word", "data-standing": row.standing}, row.word), " ", row.headline));
  const item = html("details", {class: "result", "data-standing": row.standing}, summary);
  item.addEventListener("toggle", () => item.append(resultBody(row)), {once: true});
  // Not on `toggle`, which also follows when the page opens a result itself.
  summary.addEventListener("click", () => {
    if (!item.open || state.result === row.key) noteOpenResult(item.open ? "" : row.key);
  });
  return item;
}

function resultBody(row) {
  const lead = {expected: "Expected", waived: "Waived"}[row.standing];
  return html("div", {class: "body"},
    row.excuse && html("p", {class: "excuse"},
      html("b", {}, lead ?? "An expectation says otherwise"), `: ${row.excuse}`),
    Object.hasOwn(DATA.meanings, row.word) && html("p", {class: "meaning"}, DATA.meanings[row.word]),
    html("pre", {class: "message"}, row.message),
    row.errorMap && errorPicture(JSON.parse(row.errorMap)),
    row.repeat && command(row.withCase(row.repeat)),
    row.earlierAttempts.map(([text, evidence], index) => html("div", {class: "attempt"},
      html("pre", {}, `Attempt ${index + 1}: ${text}`), evidence && evidenceLinks(evidence))),
    html("dl", {}, [
      ["evidence", row.evidence && evidenceLinks(row.evidence)],
      ...facts(row),
      ["address", html("a", {href: address({result: row.key})}, "Link to this result")],
    ].filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])));
}

function command(text) {
  const code = html("code", {}, text);
  const copy = async ({target: button}) => {
    getSelection().selectAllChildren(code);
    // The clipboard is closed to pages that come over plain HTTP.
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
  };
  return html("div", {class: "command"}, code, html("button", {type: "button", click: copy}, "Copy"));
}

// Labels and their texts.
function facts(row) {
  return [
    ["first departure", row.firstDeparture],
    ["error", row.error],
    ["stage", row.stage],
    ["device", row.device ?? "none"],
    ...row.identity,
    ...row.settings,
    ["operators", row.operators.join(", ")],
    ["left on the CPU", row.leftOnCpu.join(", ")],
    ["program", row.programBytes && counted(row.programBytes, "byte")],
    ["memory, in bytes", row.memory],
    ["compiler's estimates", row.estimates && `${row.estimates} (not measured)`],
    ["cycles", row.cycles && `${number(row.cycles)}, counted by the device`],
    ["seed", row.seed],
    ["time", row.centiseconds && `${row.centiseconds / 100} s`],
  ];
}

// It is built from what a result shows, so that whatever can be read can be found.
function searchText(row) {
  row.lowerCase ??= [
    row.withCase(row.id), row.suite, row.case, row.target, row.kind, row.standing, row.word, row.excuse,
    row.message, row.repeat && row.withCase(row.repeat), row.evidence?.[0], ...row.listedUnder,
    ...row.earlierAttempts.map(([text]) => text), ...facts(row).map(([, text]) => text),
  ].join(" ").toLowerCase();
  return row.lowerCase;
}

function evidenceLinks([folder, files]) {
  const base = `./${folder.split("/").map(encodeURIComponent).join("/")}`;
  return [
    ...files.map(([label, name]) => html("a", {href: `${base}/${name}`}, label)),
    html("small", {}, files.length ? `in ${folder}` : `${folder} was not beside this report when it was made`),
  ];
}

function errorPicture(map) {
  const planes = map.planes.filter(plane => plane.length);
  if (!planes.length) return null;
  const [rows, columns] = [planes[0].length, planes[0][0].length];
  const room = planes.length > 4 ? 66 : planes.length > 1 ? 130 : 400;
  const side = Math.max(3, Math.min(16, Math.floor(room / columns), Math.floor(160 / rows)));
  const pictures = planes.map((plane, index) => html("div", {},
    svg("svg", {
      width: columns * side, height: rows * side, viewBox: `0 0 ${columns} ${rows}`,
      role: "img", "aria-label": `Errors in plane ${planeName(map, index)}`,
    }, plane.map((line, y) => [...line].map((digit, x) => errorCell(+digit, x, y, side)))),
    map.shape.length > 2 && html("small", {}, planeName(map, index))));
  const scale = map.unit
    ? `Stronger is worse, up to ${+map.largest.toPrecision(3)} ${map.unit} in this input set.`
    : "Filled cells are wrong.";
  const merged = map.cell.reduce((a, b) => a * b);
  return html("figure", {class: "errors"},
    html("div", {}, pictures),
    html("figcaption", {},
      `Where the errors lie in output ${map.output}, shape [${map.shape.join(", ")}], `,
      `${map.label}. ${scale}`, merged > 1 && ` A cell shows the worst of ${number(merged)} elements.`));
}

function errorCell(shade, x, y, side) {
  const size = side > 4 ? 1 - 1 / side : 1;
  const paint = shade ? {class: "wrong", "fill-opacity": 0.3 + 0.7 * shade / 9} : {};
  return svg("rect", {x, y, width: size, height: size, ...paint});
}

// The leading indices of a plane, or of the first that it stands for.
function planeName(map, index) {
  let rest = index * map.cell[0];
  const indices = map.shape.slice(0, -2).reverse().map(length => {
    const own = rest % length;
    rest = Math.floor(rest / length);
    return own;
  });
  return `[${indices.reverse().join(", ")}]${map.cell[0] > 1 ? "…" : ""}`;
}

function listResults(found) {
  const list = byId("list");
  const more = byId("more");
  const addressed = state.result ? ROWS.find(row => row.key === state.result) : null;
  const place = found.indexOf(addressed);
  // One that is far down comes first, since drawing all those before it could take a minute.
  const rows = addressed && (place < 0 || place >= PAGE_LENGTH)
    ? [addressed, ...found.filter(row => row !== addressed)] : found;
  const extend = () => {
    const items = rows.slice(list.childElementCount, list.childElementCount + PAGE_LENGTH).map(resultItem);
    list.append(...items);
    more.hidden = list.childElementCount >= rows.length;
    return items;
  };
  list.replaceChildren();
  const items = extend();
  more.onclick = () => extend()[0].firstChild.focus();
  if (addressed) items[rows.indexOf(addressed)].open = true;
  else if (!state.result && (rows.length === 1 || rows[0]?.rank < STANDINGS.indexOf("passed"))) items[0].open = true;
  if (!rows.length) list.append(html("p", {class: "empty"}, whyEmpty()));
  byId("unlisted").hidden = !state.result || place >= 0;
  byId("unlisted").textContent = addressed
    ? "The first result is here because the address names it. It does not fit the filters."
    : `This run has no result named ${state.result}.`;
  const all = counted(ROWS.length, "result");
  byId("found").textContent = found.length === ROWS.length ? all : `${number(found.length)} of ${all}`;
}

function showAddressedResult() {
  const item = byId("list").querySelector("[open]");
  (item ?? byId("explorer")).scrollIntoView();
  item?.firstChild.focus({preventScroll: true});
}
