// The Model view: shows the training rows by origin, and the emotion profile over time.

import { createCard, createHint, createRow, createTable, h, setChildren } from "../dom.js";
import { describeModel, formatPercent } from "../format.js";
import { StatusRegion } from "../status.js";

const DESCRIPTIONS_BY_ORIGIN = {
  own: "this user's labelled samples",
  selected: "other speakers' clips that sound like them",
  mapped: "a similar speaker's rows, for an absent emotion",
  synthetic: "blends of those, to balance the emotions",
};
const ORIGINS = Object.keys(DESCRIPTIONS_BY_ORIGIN);

export function createModelView({ api, palette }) {
  const status = new StatusRegion();
  const modelPanel = h("div", { class: "flow" });
  const profilePanel = h("div", { class: "flow" });

  async function refreshModel() {
    const model = await api.findResource("/model");
    if (!model) {
      setChildren(modelPanel, createEmptyState());
      return;
    }
    const sumRowCounts = (emotion) =>
      ORIGINS.reduce((sum, origin) => sum + model.emotions[emotion][origin], 0);
    const maxRowCount = Math.max(...palette.emotions.map(sumRowCounts));
    const tableRows = palette.emotions.map((emotion) => [
      palette.createBadge(emotion),
      createOriginBar(model.emotions[emotion], maxRowCount, palette.getColor(emotion)),
      ...ORIGINS.map((origin) => model.emotions[emotion][origin]),
    ]);
    const ratioText = model.imbalance_ratio.toFixed(2);
    setChildren(
      modelPanel,
      createTable("Training rows", ["emotion", "rows", ...ORIGINS], tableRows),
      h("ul", { class: "chart-legend" }, ORIGINS.map(createLegendItem)),
      createHint(
        describeModel(model),
        ` The largest emotion has ${ratioText} times the rows of the smallest.`,
      ),
    );
  }

  async function refreshProfile() {
    const { timeZone: timezone } = Intl.DateTimeFormat().resolvedOptions();
    const profile = await api.findResource("/profile", { period: periodSelect.value, timezone });
    if (!profile?.items.length) {
      setChildren(profilePanel, createEmptyState());
      return;
    }
    const badges = palette.emotions.map((emotion) => palette.createBadge(emotion));
    const columnHeaders = ["from", "shares", ...badges, "samples"];
    const tableRows = profile.items.map((period) => [
      period.start,
      palette.createStackedBar(period.shares),
      ...palette.emotions.map((emotion) => formatPercent(period.shares[emotion])),
      period.samples,
    ]);
    setChildren(profilePanel, createTable("Profile", columnHeaders, tableRows.toReversed()));
  }

  const periodSelect = h(
    "select",
    { onchange: status.createQueuedHandler(refreshProfile) },
    ["day", "week", "month"].map((period) => h("option", {}, period)),
  );
  const periodField = h("label", { class: "row" }, "By", periodSelect);
  return {
    content: [
      status.element,
      createCard("What the model is made of", modelPanel),
      createCard("Emotions over time", createRow(periodField), profilePanel),
    ],
    onShow: status.createQueuedHandler(() => {
      status.clear();
      return Promise.all([refreshModel(), refreshProfile()]);
    }),
  };
}

function createEmptyState() {
  const enrollLink = h("a", { href: "#enrol" }, "Enrol");
  return createHint("This user has no samples yet. ", enrollLink, " to start.");
}

/** Create a stacked bar of `rowCounts` by origin. Its full width represents `maxRowCount` rows. */
function createOriginBar(rowCounts, maxRowCount, color) {
  const sections = ORIGINS.filter((origin) => rowCounts[origin] > 0).map((origin) =>
    h("span", { class: `origin-${origin}`, "--fraction": rowCounts[origin] / maxRowCount }),
  );
  return h(
    "span",
    { class: "stacked-bar", "aria-hidden": "true", "--fill-color": color },
    sections,
  );
}

function createLegendItem(origin) {
  return h(
    "li",
    {},
    h("span", { class: `swatch origin-${origin}` }),
    h("span", {}, h("b", {}, origin), `: ${DESCRIPTIONS_BY_ORIGIN[origin]}`),
  );
}
