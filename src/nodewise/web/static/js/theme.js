// A classic script that runs before the first paint, so that a chosen theme never flashes.
try {
  const chosen = localStorage.getItem("nodewise-theme");
  if (chosen) document.documentElement.dataset.theme = chosen;
} catch {
  // With storage blocked, the page follows the system.
}
