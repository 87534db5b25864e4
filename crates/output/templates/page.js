"use strict";

document.getElementById("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

for (const heading of document.querySelectorAll("th")) {
  heading.addEventListener("click", () => {
    const table = heading.closest("table");
    const column = heading.cellIndex;
    // Names begin from A, and numbers from the largest.
    const rises = heading.ariaSort ? heading.ariaSort === "descending" : column === 0;
    const compare = (a, b) =>
      column === 0
        ? a.textContent.localeCompare(b.textContent, "en", { numeric: true })
        : a.dataset.value - b.dataset.value;
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => (rises ? 1 : -1) * compare(a.cells[column], b.cells[column]));
    table.tBodies[0].append(...rows);
    for (const other of table.querySelectorAll("th")) other.ariaSort = null;
    heading.ariaSort = rises ? "ascending" : "descending";
  });
}

for (const box of document.querySelectorAll("input")) {
  box.addEventListener("input", () => {
    const wanted = box.value.toLowerCase();
    for (const row of box.closest("section").querySelectorAll("tbody tr")) {
      const name = row.cells[0];
      row.hidden = !`${name.title} ${name.textContent}`.toLowerCase().includes(wanted);
    }
  });
}
