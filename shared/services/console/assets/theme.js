// Runs before the page is painted, so that the system theme does not flash before the stored one.

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";

document.addEventListener("click", (event) => {
  if (/** @type {Element} */ (event.target).id !== "theme") return;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const nextTheme = (document.documentElement.dataset.theme || systemTheme) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = nextTheme === systemTheme ? "" : nextTheme;
  localStorage.setItem("theme", document.documentElement.dataset.theme);
});
