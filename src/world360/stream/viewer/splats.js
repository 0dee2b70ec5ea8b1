// The 3D world, drawn by Spark. This module is loaded when it is first needed.
import { SHADING } from "./shading.js";
import { dyno, SparkRenderer, SplatMesh } from "./vendor/spark.js";
import * as THREE from "./vendor/three.js";

export class SplatView extends THREE.Group {
  #meshes = new Map(); // from a file to its mesh
  #wanted = [];
  #redraw;
  #observed;
  #showsInvented = dyno.dynoBool(false);
  #viewpoint = dyno.dynoVec3(new THREE.Vector3());

  /** `observed` is the panorama's mask. A splat counts as real if it lies in a real direction from the viewpoint. */
  constructor(stage, observed) {
    super();
    this.#redraw = stage.redraw;
    this.#observed = dyno.dynoSampler2D(observed);
    // These blurs are those of standard 3DGS, which the splats were fitted with.
    const options = { preBlurAmount: 0.3, blurAmount: 0, accumExtSplats: true, enableLod: false };
    this.add(new SparkRenderer({ renderer: stage.renderer, onDirty: stage.redraw, ...options }));
  }

  /**
   * Show these files, each `{type, bytes}` or `{type, url}`, and resolve to the number of splats. They take the
   * place of any others when all have loaded, so a list that grows from call to call appears piece by piece.
   */
  async show(files) {
    this.#wanted = files;
    for (const file of files) if (!this.#meshes.has(file)) this.#meshes.set(file, this.#load(file));
    await Promise.all(files.map((file) => this.#meshes.get(file).initialized));
    for (const [file, mesh] of this.#meshes) {
      if (this.#wanted.includes(file) && files.includes(file)) this.add(mesh);
      else if (this.#wanted === files) this.#discard(file, mesh);
    }
    this.#redraw();
    return this.children.reduce((count, child) => count + (child.splats?.getNumSplats() ?? 0), 0);
  }

  /** `position` is the panorama's centre, in the world's axes. Call again when the mask changes. */
  showInvented(isOn, position) {
    if (!isOn && !this.#showsInvented.value) return;
    this.#showsInvented.value = isOn;
    this.#viewpoint.value.set(...position);
    for (const mesh of this.#meshes.values()) mesh.updateVersion();
  }

  #load({ type, bytes, url }) {
    const source = url ? { url } : { fileBytes: bytes.slice() }; // Spark's worker takes the buffer
    const mesh = new SplatMesh({ ...source, fileType: type, extSplats: true, worldModifier: this.#marker() });
    if (type === "ply") mesh.rotation.x = Math.PI; // a PLY has the world's axes; SPZ has three.js's already
    return mesh;
  }

  #discard(file, mesh) {
    this.#meshes.delete(file);
    this.remove(mesh);
    const dispose = () => mesh.dispose();
    mesh.initialized.then(dispose, dispose);
  }

  #marker() {
    return dyno.dynoBlock({ gsplat: dyno.Gsplat }, { gsplat: dyno.Gsplat }, ({ gsplat }) =>
      new dyno.Dyno({
        inTypes: { gsplat: dyno.Gsplat, observed: "sampler2D", isOn: "bool", viewpoint: "vec3" },
        outTypes: { gsplat: dyno.Gsplat },
        globals: () => [SHADING],
        statements: ({ inputs: { gsplat: before, observed, isOn, viewpoint }, outputs: { gsplat: after } }) => [
          `${after} = ${before};`,
          `if (${isOn}) {`,
          `  vec2 uv = erpFromDirection(${before}.center * vec3(1, -1, -1) - ${viewpoint});`,
          `  ${after}.rgba.rgb = markInvented(${before}.rgba.rgb, 1.0 - textureLod(${observed}, uv, 0.0).r);`,
          "}",
        ],
      }).apply({ gsplat, observed: this.#observed, isOn: this.#showsInvented, viewpoint: this.#viewpoint }),
    );
  }
}
