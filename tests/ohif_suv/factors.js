// Reads a JSON list of series, each a list of instance metadata, and prints each instance's SUVbw factor.
const { calculateSUVScalingFactors } = require("@cornerstonejs/calculate-suv");

const series = JSON.parse(require("fs").readFileSync(0, "utf8"));
const factors = series.map((instances) => calculateSUVScalingFactors(instances).map((factor) => factor.suvbw));
console.log(JSON.stringify(factors));
