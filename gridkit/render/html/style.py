"""The report's style sheet."""

STYLE = """
:root { color-scheme: light dark; --page: #f3f5f8; --card: #fff; --ink: #1b2330; --faint: #626d7d;
  --line: #e1e5ec; --good: #187a4c; --bad: #c5302c; --busy: #2464d0; --warn: #96600a }
@media (prefers-color-scheme: dark) {
  :root { --page: #10141b; --card: #1a202a; --ink: #e4e8ef; --faint: #97a1b1; --line: #303947;
    --good: #48bd85; --bad: #f4776f; --busy: #6ea5f7; --warn: #e5ad48 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 20px 16px; max-width: 1280px; background: var(--page);
  color: var(--ink); font: 14px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums }
main { display: grid; gap: 14px; grid-template-columns: minmax(0, 1fr) }
header { display: flex; flex-wrap: wrap; gap: 2px 16px; align-items: baseline;
  justify-content: space-between }
h1, h2, p { margin: 0; overflow-wrap: anywhere }
h1 { font-size: 22px }
h2 { font-size: 15px }
code { font: 12px ui-monospace, monospace; color: var(--faint); display: inline-block }
section, .tile { background: var(--card); border: 1px solid var(--line); border-radius: 8px;
  padding: 12px 16px; min-width: 0 }
section > header { margin-bottom: 8px }
a, summary { cursor: pointer; color: var(--busy) }
summary { padding-top: 6px }
.faint { color: var(--faint) }
.done { --tone: var(--good) }
.running, .level { --tone: var(--busy) }
.failed, .failing, .stalled, .dispatcher, .down, .disk, .max { --tone: var(--bad) }
.held, .waiting, .hindered, .rested, .overdue, .unnotified, .min { --tone: var(--warn) }
.queued, .cancelled, .all { --tone: var(--faint) }
.open { --tone: var(--line) }
.verdict > section { border-left: 4px solid var(--tone) }
.trouble { display: grid; grid-template-columns: 88px minmax(0, 2fr) minmax(0, 3fr); gap: 0 12px;
  padding: 6px 0; border-top: 1px solid var(--line); overflow-wrap: anywhere }
.badge { color: var(--tone, var(--faint)); border: 1px solid; border-radius: 10px; padding: 0 8px;
  font-size: 12px; font-weight: 600; white-space: nowrap }
.tiles { display: grid; gap: 14px; grid-template-columns: repeat(6, minmax(0, 1fr)) }
.tile b { display: block; font-size: 22px; color: var(--tone); overflow-wrap: anywhere }
.cards { display: flex; flex-wrap: wrap; gap: 14px }
.key { margin-left: 10px; white-space: nowrap }
.key::before { content: ""; display: inline-block; width: 9px; height: 9px; margin-right: 4px;
  background: var(--tone); border-radius: 2px }
.key.min::before, .key.max::before { height: 3px; width: 14px; background: none;
  border-top: 2px dashed var(--tone); border-radius: 0 }
.cards > section { flex: 1 1 480px; display: flex; flex-direction: column }
.chart { margin-top: auto; padding: 10px 14px 22px 38px }
.chart > svg { display: block; width: 100%; height: 140px }
svg { overflow: visible }
svg text { fill: var(--faint); font-size: 11px }
line { stroke: var(--line) }
line.min, line.max { stroke: var(--tone); stroke-dasharray: 5 4 }
rect { fill: var(--tone) }
.tip { fill: var(--ink); opacity: 0 }
.tip:hover { opacity: .1 }
.under { fill: var(--busy); opacity: .08 }
.band { fill: var(--busy); fill-opacity: .5; stroke: var(--busy); stroke-opacity: .45;
  vector-effect: non-scaling-stroke }
.scroll { overflow: auto; max-height: 620px }
table { width: 100%; border-spacing: 0 }
th { position: sticky; top: 0; background: var(--card); color: var(--faint); font-size: 12px;
  text-align: left; white-space: nowrap }
th, td { padding: 5px 0 5px 14px; border-bottom: 1px solid var(--line) }
td { white-space: nowrap }
tr:last-child td { border: 0 }
tr > :first-child { padding-left: 0; white-space: normal; overflow-wrap: anywhere; min-width: 96px }
td small { display: block; color: var(--faint); font-size: 12px }
.n { text-align: right }
details table { table-layout: fixed; margin-top: 8px }
.bar { display: inline-flex; width: 110px; height: 8px; margin-right: 6px; border-radius: 4px;
  overflow: hidden; background: var(--line) }
.bar i { background: var(--tone); min-width: 2px }
section > input { position: absolute; opacity: 0 }
label.badge { display: inline-block; margin: 0 6px 8px 0; padding: 3px 10px; border-radius: 14px;
  cursor: pointer }
input:checked + label { background: var(--tone); border-color: var(--tone); color: var(--card) }
input:focus-visible + label { outline: 2px solid var(--busy); outline-offset: 1px }
@media (max-width: 1080px) {
  .wide { display: none }
  .tiles { grid-template-columns: repeat(3, minmax(0, 1fr)) } }
@media (max-width: 560px) {
  body { padding: 12px 8px }
  section, .tile { padding: 10px }
  main, .tiles, .cards { gap: 8px }
  th, td { padding-left: 8px }
  .tiles { grid-template-columns: repeat(2, minmax(0, 1fr)) }
  .trouble { grid-template-columns: 88px minmax(0, 1fr); gap: 0 4px }
  .trouble > :last-child { grid-column: 1 / -1 }
  .bar { display: flex; width: 56px; margin: 2px 0 } }
@media print { .scroll { max-height: none } }
"""
