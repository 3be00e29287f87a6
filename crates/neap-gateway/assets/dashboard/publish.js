// The form that publishes a message.

import { call } from "./api.js";
import { confirmed } from "./confirm.js";
import { byId, element, onSubmit } from "./dom.js";
import { problem, quoted } from "./format.js";
import { channelLink, resultArea, spaceWarning } from "./tools.js";

const showResult = resultArea(byId("publish-result", HTMLElement));

/**
 * @param {string} channel
 * @param {string} data
 */
async function publish(channel, data) {
  try {
    JSON.parse(data);
  } catch (cause) {
    throw new Error(`the data is not JSON. ${problem(cause)}`, { cause });
  }
  // The data goes as it was typed: parsing it would round long numbers.
  const { offset } = await call("publish", `{"channel":${JSON.stringify(channel)},"data":${data}}`);
  const place = offset ? ` at offset ${offset}.` : ".";
  return [element("p", "", "Published to ", channelLink(channel), place)];
}

onSubmit("publish", async () => {
  const channel = byId("publish-channel", HTMLInputElement).value;
  const consequence = spaceWarning(channel);
  const texts = { question: `Publish to ${quoted(channel)}?`, consequence, action: "Publish anyway" };
  if (consequence && !(await confirmed(texts))) return;
  await showResult(publish(channel, byId("publish-data", HTMLTextAreaElement).value));
});
