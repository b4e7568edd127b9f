// Events and moments as cards with a picture, which can be marked where they are.

import { link, path, put, remove } from "./api.js";
import { act } from "./dialogs.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { cameraName, sceneName } from "./names.js";
import * as parts from "./parts.js";

const VERDICTS = [["real", "Real"], ["false", "Normal"], ["drill", "Drill"]];

/** With `onMarked`, each card has buttons to mark it, and calls that afterwards. */
export function momentCards(events, { scene, onMarked }) {
  const card = (event) => {
    const verdict = ([name, text]) => {
      const [address, chosen] = [path`/events/${event.id}/mark`, event.mark?.verdict === name];
      const onclick = () => act(() => (chosen ? remove(address) : put(address, { verdict: name })).then(onMarked));
      return h("button", { class: name, "aria-pressed": chosen, onclick }, name === "false" && !parts.isMoment(event) ? "False" : text);
    };
    const camera = event.views[0] ?? event.evidence[0]?.view;
    const why = event.evidence.find((file) => file.kind === "picture")?.note;
    return h(
      "article.moment",
      { key: event.id },
      h(
        "a",
        { href: link`/events/${event.id}` },
        h(
          ".picture",
          { class: !event.cover && "bare" },
          event.cover
            ? h(".fitted", h("img", { loading: "lazy", src: event.cover.url, alt: "" }), parts.regions(event.causes, event.cover.view))
            : h(".cover", h("span", `No picture. ${why ?? ""}`)),
          h("span.tag", { class: !parts.isMoment(event) && "drove" }, `${parts.isMoment(event) ? "Score" : "Event"} ${format.score(event.peak)}`),
        ),
        h("strong", event.headline),
        h("span.soft", format.time(event.raised_s), " · ", scene && `${sceneName(event.scene)}/`, cameraName(event.scene, camera)),
      ),
      onMarked ? h(".segments", { role: "group", "aria-label": "What was it?" }, VERDICTS.map(verdict)) : event.mark && h("small", `Marked ${event.mark.verdict}`),
    );
  };
  return h(".moments", events.map(card));
}
