// Loads a .heapsnapshot in the engine of Chrome's DevTools, and describes the nodes whose ids are
// on standard input. It is preloaded, so that the engine's workers get what Node 20 lacks too.
Promise.withResolvers ??= () => {
  const parts = {};
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};

globalThis.readSnapshot = async () => {
  const [engine, file] = process.argv.slice(1);
  const bundle = require("node:url").pathToFileURL(`${engine}/out/Default/gen/src/third_party/`);
  const { DevTools } = await import(`${bundle}index.js`);
  const worker = new DevTools.HeapSnapshotModel.HeapSnapshotProxy.HeapSnapshotWorkerProxy(
    () => {},
    { error: console.error, warn: console.error, log: console.error },
    `${bundle}devtools-heap-snapshot-worker.js`,
  );
  const loaded = Promise.withResolvers();
  const loader = worker.createLoader(1, loaded.resolve);
  for await (const text of require("node:fs").createReadStream(file, "utf8")) {
    await loader.write(text);
  }
  await loader.close();
  const proxy = await loaded.promise;
  const nodes = [];
  for (const id of JSON.parse(require("node:fs").readFileSync(0, "utf8"))) {
    nodes.push(await proxy.getObjectInfo(await proxy.nodeIndexForId(id)));
  }
  const answer = { total: proxy.totalSize, nodes };
  process.stdout.write(JSON.stringify(answer), () => process.exit(0));
};
