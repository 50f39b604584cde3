// Searches and sorts the worklist's tables. Without scripts, they still show every eye.
const byText = new Intl.Collator(undefined, { numeric: true });

document.querySelector("#search").addEventListener("input", ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  for (const section of document.querySelectorAll("section")) {
    const rows = [...section.querySelectorAll("tbody tr")];
    for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
    const shown = rows.filter((row) => !row.hidden).length;
    section.querySelector(".count").textContent = wanted ? `${shown} of ${rows.length}` : shown;
  }
});

function compare(one, other) {
  if ("value" in one.dataset) return one.dataset.value - other.dataset.value;
  return byText.compare(one.textContent, other.textContent);
}

function sortBy(heading) {
  const [body] = heading.closest("table").tBodies;
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const at = heading.cellIndex;
  for (const each of heading.parentElement.cells) each.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  for (const row of [...body.rows].sort((a, b) => sign * compare(a.cells[at], b.cells[at]))) {
    body.append(row);
  }
}

for (const heading of document.querySelectorAll("thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading));
  heading.append(button);
}
