"use strict";

/**
 * The first element that matches, which the templates are known to have.
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
function find(parent, selector, type) {
  const element = parent.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** @param {HTMLTableElement} table */
function makeSortable(table) {
  const body = find(table, "tbody", HTMLTableSectionElement);
  for (const heading of table.querySelectorAll("th")) {
    heading.addEventListener("click", () => {
      const column = heading.cellIndex;
      // Names begin from A, and numbers from the largest.
      const rises = heading.ariaSort ? heading.ariaSort === "descending" : column === 0;
      /** @type {(a?: HTMLElement, b?: HTMLElement) => number} */
      const compare = (a, b) =>
        column === 0
          ? String(a?.textContent).localeCompare(String(b?.textContent), "en", { numeric: true })
          : Number(a?.dataset.value) - Number(b?.dataset.value);
      const rows = [...body.rows];
      body.append(...rows.sort((a, b) => (rises ? 1 : -1) * compare(a.cells[column], b.cells[column])));
      for (const other of table.querySelectorAll("th")) other.ariaSort = null;
      heading.ariaSort = rises ? "ascending" : "descending";
    });
  }
}

/** @param {Element} section */
function makeFilterable(section) {
  const box = find(section, "input", HTMLInputElement);
  const count = find(section, ".count", HTMLElement);
  const all = count.textContent;
  const rows = [...find(section, "tbody", HTMLTableSectionElement).rows];
  box.addEventListener("input", () => {
    const wanted = box.value.toLowerCase();
    for (const row of rows) row.hidden = !row.cells[0]?.textContent?.toLowerCase().includes(wanted);
    const shown = rows.filter((row) => !row.hidden).length;
    count.textContent = !wanted ? all : `${shown || "No match in any"} of ${all}`;
  });
}

find(document, "#theme", HTMLElement).addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll(".listing").forEach(makeFilterable);

// In a notebook's frame, following a link would load the notebook.
for (const link of document.querySelectorAll("a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const target = document.getElementById(link.hash.slice(1));
    if (target instanceof HTMLButtonElement) target.click();
    (target?.closest(".viewer") ?? target)?.scrollIntoView();
  });
}
