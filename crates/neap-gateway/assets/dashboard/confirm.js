// The question before an action that is hard to take back.

import { byId, onSubmit, setText } from "./dom.js";

const dialog = byId("confirm", HTMLDialogElement);

/** @type {(isConfirmed: boolean) => void} */
let answer = () => {};

/**
 * @param {{ question: string, consequence: string, action: string }} texts
 * @param {...HTMLElement} fields
 * @returns {Promise<boolean>}
 */
export function confirmed({ question, consequence, action }, ...fields) {
  setText("question", question);
  setText("consequence", consequence);
  setText("proceed", action);
  byId("confirm-fields", HTMLElement).replaceChildren(...fields);
  dialog.showModal();
  return new Promise((resolve) => (answer = resolve));
}

/** @param {boolean} isConfirmed */
function close(isConfirmed) {
  dialog.close();
  answer(isConfirmed);
}

onSubmit("confirm-form", () => close(true));
byId("cancel", HTMLButtonElement).addEventListener("click", () => close(false));
dialog.addEventListener("cancel", () => close(false));
