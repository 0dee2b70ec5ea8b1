// Bundles the viewer's libraries into the Python package. The page's own modules, beside them, need no build.
import { readFile, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const folder = process.argv[2] ?? "../src/world360/stream/viewer/vendor";
const common = { bundle: true, minify: true, format: "esm", target: "es2022", legalComments: "none" };
const banner = { js: "// Built by viewer/build.js. The licences are in LICENSES.txt." };

// Spark is large, so it is a file of its own that loads only when splats are shown.
const shareThree = {
  name: "share-three",
  setup: (bundler) => bundler.onResolve({ filter: /^three$/ }, () => ({ path: "./three.js", external: true })),
};
await build({ ...common, banner, entryPoints: ["three"], outfile: `${folder}/three.js` });
await build({
  ...common,
  banner,
  entryPoints: ["@sparkjsdev/spark"],
  outfile: `${folder}/spark.js`,
  plugins: [shareThree],
});

const licences = [];
for (const name of ["three", "@sparkjsdev/spark", "fflate"]) {
  const { version } = JSON.parse(await readFile(`node_modules/${name}/package.json`, "utf8"));
  const title = name === "fflate" ? "fflate, which is inside Spark" : `${name} ${version}`;
  licences.push(`${title}\n\n${await readFile(`node_modules/${name}/LICENSE`, "utf8")}`.trim());
}
await writeFile(`${folder}/LICENSES.txt`, `${licences.join("\n\n\n")}\n`);
