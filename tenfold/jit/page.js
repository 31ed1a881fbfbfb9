// Every output in a notebook brings this script. The first to run serves them all.
if (!window.tenfoldPage) {
  window.tenfoldPage = true;
  const marked = { "tenfold-pointed": [], "tenfold-pinned": [] };

  // Marks the lines, in both panes of one stage, that have the same origin as the event's line.
  const mark = (event, name) => {
    const line = event.composedPath()[0].closest?.(".tenfold-linked");
    for (const other of marked[name]) other.classList.remove(name);
    const alike = line && `[data-origin="${line.dataset.origin}"]`;
    marked[name] = line ? [...line.closest("details").querySelectorAll(alike)] : [];
    for (const other of marked[name]) other.classList.add(name);
    return line;
  };

  document.addEventListener("mouseover", (event) => mark(event, "tenfold-pointed"));
  document.addEventListener("click", (event) => {
    const line = mark(event, "tenfold-pinned");
    const match = marked["tenfold-pinned"].find((other) => other.parentNode !== line.parentNode);
    if (match) match.parentNode.scrollTop = match.offsetTop - match.parentNode.clientHeight / 3;
  });
}
