import { link } from "./api.js";
import { h } from "./dom.js";
import { startPolling } from "./live.js";
import { armingPage } from "./pages/arming.js";
import { eventPage } from "./pages/event.js";
import { eventsPage } from "./pages/events.js";
import { gapsPage } from "./pages/gaps.js";
import { historyPage } from "./pages/history.js";
import { hoursPage } from "./pages/hours.js";
import { masksPage, privacyMasksPage } from "./pages/masks.js";
import { modelsPage } from "./pages/models.js";
import { overviewPage } from "./pages/overview.js";
import { reportPage } from "./pages/report.js";
import { scenePage } from "./pages/scene.js";
import { schedulePage } from "./pages/schedule.js";
import { sensitivityPage } from "./pages/sensitivity.js";
import { settingsPage } from "./pages/settings.js";
import { wallPage } from "./pages/wall.js";
import { empty } from "./parts.js";
import { startRouter } from "./router.js";
import { startShell } from "./shell.js";

function missingPage(page) {
  page.title = "Not found";
  const home = h("a.button", { href: link`/` }, "Go to the overview");
  return () => empty("blind", "There is no such page", "Check the address.", home);
}

startRouter([
  [/^\/$/, overviewPage],
  [/^\/scenes\/([^/]+)$/, scenePage],
  [/^\/scenes\/([^/]+)\/masks\/([^/]+)$/, masksPage],
  [/^\/scenes\/([^/]+)\/privacy\/([^/]+)$/, privacyMasksPage],
  [/^\/scenes\/([^/]+)\/schedule$/, schedulePage],
  [/^\/scenes\/([^/]+)\/hours$/, hoursPage],
  [/^\/scenes\/([^/]+)\/sensitivity$/, sensitivityPage],
  [/^\/events$/, eventsPage],
  [/^\/events\/([^/]+)$/, eventPage],
  [/^\/arming$/, armingPage],
  [/^\/wall$/, wallPage],
  [/^\/gaps$/, gapsPage],
  [/^\/history$/, historyPage],
  [/^\/report$/, reportPage],
  [/^\/models(?:\/([^/]+))?$/, modelsPage],
  [/^\/settings(?:\/([^/]+))?$/, settingsPage],
  [/^/, missingPage],
]);
startShell();
startPolling();
