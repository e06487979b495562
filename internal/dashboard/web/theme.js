// Light or dark: as the system says, until the reader chooses the other.

const STORAGE_NAME = 'lockstep.theme';
const systemIsDark = matchMedia('(prefers-color-scheme: dark)');

export function startThemeButton(button) {
  const apply = () => {
    document.documentElement.dataset.theme = chosenTheme();
    button.textContent = otherTheme() === 'dark' ? 'Dark theme' : 'Light theme';
  };
  button.addEventListener('click', () => {
    choose(otherTheme());
    apply();
  });
  systemIsDark.addEventListener('change', apply);
  apply();
}

function choose(theme) {
  if (theme === systemTheme()) {
    localStorage.removeItem(STORAGE_NAME);
  } else {
    localStorage.setItem(STORAGE_NAME, theme);
  }
}

function systemTheme() {
  return systemIsDark.matches ? 'dark' : 'light';
}

function chosenTheme() {
  return localStorage.getItem(STORAGE_NAME) ?? systemTheme();
}

function otherTheme() {
  return chosenTheme() === 'dark' ? 'light' : 'dark';
}
