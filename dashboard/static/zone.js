// Pages show times in the browser's zone, so a form that takes days tells the server which zone that is.
"use strict";

document.addEventListener("submit", ({ target }) => {
  if (!("sendsZone" in target.dataset)) return;
  target.elements.zone.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
  target.elements.utc_offset.value = -new Date().getTimezoneOffset();
});
