// Light or dark: as the system has it, until the reader chooses.

const KEY = "bnode-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function offerThemes(button) {
  const systemTheme = () => (systemIsDark.matches ? "dark" : "light");
  const otherTheme = () =>
    (localStorage.getItem(KEY) ?? systemTheme()) === "dark" ? "light" : "dark";

  function apply() {
    document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
    button.textContent = otherTheme() === "dark" ? "Dark" : "Light";
    button.ariaLabel = `${button.textContent} theme`;
  }

  button.onclick = () => {
    if (otherTheme() === systemTheme()) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, otherTheme());
    apply();
  };
  systemIsDark.onchange = apply;
  apply();
}
