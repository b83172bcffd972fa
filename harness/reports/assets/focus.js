// Makes a table one stop for Tab. The arrow keys, Home and End move between its links and buttons.

const CONTROLS = "a, button";

function oneTabStop(table) {
  const stopAt = wanted => {
    for (const control of table.querySelectorAll(CONTROLS)) control.tabIndex = control === wanted ? 0 : -1;
  };
  stopAt(table.querySelector("[aria-pressed=true]") ?? table.querySelector(CONTROLS));
  table.setAttribute("role", "grid");
  table.addEventListener("focusin", ({target}) => stopAt(target));
  table.addEventListener("keydown", event => {
    const next = !event.altKey && !event.metaKey && cellsToward(event.key, event.target.closest("th, td"));
    if (!next) return;
    event.preventDefault();
    next.map(cell => cell?.querySelector(CONTROLS)).find(Boolean)?.focus();
  });
  return table;
}

// The nearest first.
function cellsToward(key, cell) {
  const line = cell.parentElement;
  const across = [...line.cells];
  const down = [...line.parentElement.rows].map(other => other.cells[cell.cellIndex]);
  return {
    ArrowLeft: across.slice(0, cell.cellIndex).reverse(),
    ArrowRight: across.slice(cell.cellIndex + 1),
    ArrowUp: down.slice(0, line.sectionRowIndex).reverse(),
    ArrowDown: down.slice(line.sectionRowIndex + 1),
    Home: across,
    End: [...across].reverse(),
  }[key];
}
