/** Every file in a drop as [file, path], with folders walked to any depth. Call it in the drop event, before any await. */
export async function droppedFiles(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [[item.getAsFile(), item.getAsFile().name]];
  });
  return (await Promise.all(found)).flat();
}

async function filesIn(entry) {
  if (entry.isFile) return [[await new Promise((resolve, reject) => entry.file(resolve, reject)), entry.fullPath]];
  const reader = entry.createReader();
  const files = [];
  // A folder is listed a hundred entries at a time, and a series is longer than that.
  for (let some; (some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    files.push(await Promise.all(some.map(filesIn)));
  }
  return files.flat(2);
}
