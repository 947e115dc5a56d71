// Each call of record prints the stack as V8 sees it, and then calls getppid. It needs --allow-natives-syntax and --expose-gc,
// and the path of witness_addon.c's library. With $BLOCK, the first call blocks instead.
'use strict';
const assert = require('assert');
const { execSync } = require('child_process');
const fs = require('fs');
const vm = require('vm');
const { Worker, isMainThread, threadId, workerData } = require('worker_threads');

Error.stackTraceLimit = Infinity;

const addon = { exports: {} };
process.dlopen(addon, workerData ?? process.argv[2]);

function describe(_, sites) {
  return sites.filter((site) => site.getLineNumber() !== null && !site.isAsync()).map((site) => {
    const name = site.isEval() && site.getFunctionName() === 'eval' ? null : site.getFunctionName();
    return `${name || `<anonymous:${site.getEnclosingLineNumber()}>`}@${site.getFileName() || '<eval>'}:${site.getLineNumber()}`;
  }).join(' ');
}

const sleep = Atomics.wait.bind(null, new Int32Array(new SharedArrayBuffer(4)), 0, 0);

function record() {
  Error.prepareStackTrace = describe;
  return fs.writeSync(1, new Error().stack + '\n'), process.env.BLOCK ? sleep() : process.ppid;
}
%NeverOptimizeFunction(record);

const optimized = 1 << 4, maglev = 1 << 5, baseline = 1 << 15;
const has = (f, status) => (%GetOptimizationStatus(f) & status) !== 0;

// chain returns new functions, of which the inner two are small enough to be inlined. The action runs at the bottom.
let chains = 0;
function chain() {
  const functions = vm.runInThisContext(`(() => {
    function inner(action, n) {
      const before = n + 1;
      action();
      return before;
    }
    function middle(action, n) {
      if (n > 1000)
        return inner(action, 1) + 1;
      return inner(action, n) + 2;
    }
    function outer(action, n) {
      let sum = middle(Object, n);
      sum += middle(action, n + 100000);
      return sum + middle(action, 300);
    }
    return [outer, middle, inner];
  })()`, { filename: `chain${chains++}.js`, lineOffset: chains });
  for (const f of functions) %PrepareFunctionForOptimization(f);
  for (const action of [Object, Array, () => {}]) functions[0](action, 1);
  return functions;
}

const tiers = {
  ignition() {},
  sparkplug(functions) {
    for (const f of functions) %CompileBaseline(f);
  },
  maglev([outer]) {
    if (%IsMaglevEnabled()) %OptimizeMaglevOnNextCall(outer);
  },
  turbofan([outer]) {
    %OptimizeFunctionOnNextCall(outer);
  },
};

class Shape {
  constructor() {
    this.measure();
  }
  measure() {
    record();
  }
}

const stages = {
  // One stack has every tier twice, before and after deoptimization, and the add-on.
  nested() {
    let action = () => addon.exports(record);
    for (const compile of Object.values(tiers)) {
      for (const deoptimizes of [false, true]) {
        const functions = chain(), next = action;
        compile(functions);
        let calls = 0;
        action = () => functions[0](function descend() {
          if (calls++) return;
          if (deoptimizes) %DeoptimizeFunction(functions[0]);
          next();
        }, 1);
      }
    }
    action();
  },
  tiers() {
    for (const [name, compile] of Object.entries(tiers)) {
      const functions = chain(), [outer] = functions;
      compile(functions);
      outer(record, 1);
      assert(has(outer, { sparkplug: baseline, maglev: %IsMaglevEnabled() ? maglev : -1, turbofan: optimized }[name] ?? -1), name);
      // The frame is then in code that its function no longer has.
      outer(function deoptimize() {
        %DeoptimizeFunction(outer);
        record();
      }, 1);
    }
  },
  replacedOnStack() {
    function loop() {
      for (let i = 0; i < 4; i++) {
        if (i === 1) %OptimizeOsr();
        record();
      }
    }
    %PrepareFunctionForOptimization(loop);
    loop();
  },
  kinds() {
    new Shape();
    [1].forEach(() => record());
    JSON.parse('1', function reviver() { record(); });
    'a'.replace(/a/, function replacer() { record(); });
    (function* generate() { yield record(); })().next();
    eval('\nrecord()');
    const größe = { 名前() { record(); } };
    größe.名前();
    stages.inferred = {};
    stages.inferred.name = function () { record(); };
    stages.inferred.name();
    vm.runInThisContext('(function crlf(f) {\r\n\r\n// \u2028\rf() })', 'crlf.js')(record);
  },
  long() {
    const body = Array.from({ length: 300 }, (_, i) => `let v${i} = o.p${i};\n`).join('');
    const captured = Array.from({ length: 80 }, (_, i) => `v${i}`).join();
    const filename = `long${threadId}.js`;
    Object.keys({ [`long${threadId}.js`]: 0, [filename]: 0 }); // it now only refers to an equal string
    const wide = vm.runInThisContext(`${'//\n'.repeat(50000)}(function wide(f, o) {\n${body}f();\nreturn () => [${captured}] })`, filename);
    wide(record, {});
    // The tracer reads so long a source from the process, which is to keep it in place until then.
    if (process.env.AWAIT) execSync(`until grep -q ${filename} "$AWAIT"; do sleep 0.05; done`);
    %CompileBaseline(wide);
    wide(record, {});
  },
  addon() {
    const functions = chain();
    tiers.turbofan(functions);
    addon.exports(function back() {
      functions[0](() => addon.exports(record), 1);
    });
  },
  // New code and functions take the places of those that have been collected, and the rest move.
  churn() {
    for (let i = 0; i < 16; i++) {
      const functions = chain();
      Object.values(tiers)[i % 4](functions);
      functions[0](function collect() {
        gc({ type: i % 3 ? 'minor' : 'major' });
        record();
      }, 1);
    }
  },
};

// The add-on's unwind table is loaded only once it is mapped. A stack that gets through it shows in the tracer's output.
function awaitTracer(output) {
  while (!fs.readFileSync(output, 'utf8').includes('awaitTracer')) {
    addon.exports(() => process.ppid);
    sleep(50);
  }
}

async function main() {
  // From here on no frames are Node's, whose functions are often given other names when they run.
  await null;
  if (process.env.AWAIT) awaitTracer(process.env.AWAIT);
  for (const run of Object.values(stages)) run();
  if (isMainThread) new Worker(__filename, { workerData: process.argv[2] });
}
setImmediate(main);
