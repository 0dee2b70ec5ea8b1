// GLSL that the sky and the splats share. Directions are in the world's axes: x right, y down, z forward.
export const SHADING = /* glsl */ `
  vec2 erpFromDirection(vec3 d) {
    return 0.5 + vec2(atan(d.x, d.z) / 6.28318531, atan(d.y, length(d.xz)) / 3.14159265);
  }

  vec3 markInvented(vec3 colour, float invented) {
    float brightness = dot(colour, vec3(0.299, 0.587, 0.114));
    return mix(colour, mix(vec3(0.13, 0.04, 0.30), vec3(0.86, 0.68, 1.0), brightness), 0.88 * invented);
  }
`;
