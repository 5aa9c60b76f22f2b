// A table's notices: its warnings stand above it, and its notes below.

import { card, noticeList, warning } from "../dom.js";

const isWarning = ({ level }) => level === "warning";

export const warningsAmong = (notices) =>
  notices.filter(isWarning).map(({ message }) => warning(message));

export function notesAmong(notices) {
  const notes = notices.filter((each) => !isWarning(each));
  return notes.length > 0 && card("Notices", noticeList(notes));
}
