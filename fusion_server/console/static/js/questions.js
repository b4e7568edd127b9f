// A scene's open questions: groups of like events, each with one answer for all of them.

import { link, path, put } from "./api.js";
import { act } from "./dialogs.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { icon } from "./icons.js";
import { momentCards } from "./moments.js";
import * as parts from "./parts.js";

const ANSWERS = [
  ["false", "check", "Yes, normal", "marked as normal. The next model learns them."],
  ["real", "event", "No, real", "marked as real. No model learns them."],
  ["drill", "calendar", "They were drills", "marked as drills. No model learns them."],
];

/** Returns a view of the questions that pass `shown`, which is empty if there are none. */
export function sceneQuestions(page, scene, { shown = () => true, onAnswer = () => {} } = {}) {
  const address = path`/scenes/${scene}`;
  const asked = page.resource(`${address}/questions`, { everyS: 15 });
  let answered = null;

  async function mark(events, verdict, text) {
    const work = async () => {
      await put(`${address}/marks`, { events, verdict });
      answered = verdict && { events, text: `${format.counted(events.length, "event")} ${text}` };
      await Promise.all([asked.refresh(), onAnswer()]);
    };
    await act(work);
  }

  function why({ kind, version }) {
    const models = (text) => h("a", { href: link`/models/${scene}` }, text);
    if (kind === "withheld") return [models(`Model ${version}`), " would miss these, so it is not live. It waits for your answer."];
    if (kind === "silenced") return [models(`Model ${version}`), " no longer raises on these. If they are not normal, say so and roll it back."];
    return "These keep raising, and will go on until someone says that they are normal.";
  }

  function questionView(question) {
    const { events, examples, headline, kind } = question;
    const times = [...new Set([question.first_s, question.last_s].map((time_s) => format.moment(time_s, format.minute)))];
    const button = ([verdict, symbol, label, text]) => h("button", { onclick: () => mark(events, verdict, text) }, icon(symbol), label);
    return h(
      "section.panel.question",
      { key: events[0], "aria-label": `Question: ${headline}` },
      h(
        "header",
        h(
          ".title",
          h("h2", events.length > 1 ? "Are these normal here?" : "Is this normal here?"),
          kind === "withheld" && parts.badge("degraded", "models", "A model waits"),
          kind === "silenced" && parts.badge("learning", "quiet", "No longer raised"),
        ),
      ),
      h("p.padded", h("strong", `${headline}: ${format.counted(events.length, "event")}, ${times.join(" to ")}. `), h("span.soft", why(question))),
      momentCards(examples, { scene: false }),
      h(".padded.actions", ANSWERS.map(button), events.length > examples.length && h("small", `The answer is for all ${events.length}.`)),
    );
  }

  const undo = () => h("button.plain", { onclick: () => mark(answered.events, null) }, icon("undo"), "Undo");
  return () => [
    answered && parts.notice("", "check", h("span", { role: "status" }, answered.text), " ", undo()),
    (asked.data?.questions ?? []).filter(shown).map(questionView),
  ];
}
