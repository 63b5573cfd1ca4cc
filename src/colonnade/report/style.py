"""The look of pages and plots."""

INK, MUTED, RULE, FAINT = "#1d2733", "#5b6775", "#dde2e8", "#9aa5b1"
# Okabe and Ito's, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333", "#8c6d31")
BLUE = COLOURS[0]

STYLE = f"""
*{{box-sizing:border-box}}
body{{margin:0;background:#f5f7f9;color:{INK};font:15px/1.45 system-ui,sans-serif}}
main{{max-width:1180px;margin:auto;padding:20px 16px}}
h1,h2,h3,p,li,.tile{{overflow-wrap:anywhere}}
h1{{font-size:26px;margin:0 0 4px}}
h2{{font-size:19px;margin:26px 0 10px}}
h3{{font-size:14px;margin:0 0 6px}}
p{{margin:4px 0}}
.note,footer{{color:{MUTED};font-size:13px}}
.warning{{background:#fff6e5;border:1px solid {COLOURS[4]};border-radius:8px;padding:10px 14px;margin:12px 0}}
footer{{margin-top:24px}}
.grid,.tiles{{display:grid;gap:12px;margin:12px 0}}
.grid{{grid-auto-flow:dense;grid-template-columns:repeat(auto-fill,minmax(min(330px,100%),1fr))}}
.tiles{{grid-template-columns:repeat(auto-fit,minmax(min(260px,100%),1fr))}}
.card,.tile,details{{background:#fff;border:1px solid {RULE};border-radius:8px;padding:12px 14px;min-width:0}}
.tile b{{font-size:30px;line-height:1.2;margin-right:10px}}
.tile span{{color:{MUTED}}}
.wide{{grid-column:1/-1}}
@media(min-width:720px){{.double{{grid-column:span 2}}}}
svg{{display:block;width:100%;height:auto;stroke-linejoin:round}}
svg text{{font-family:system-ui,sans-serif!important;white-space:pre}}
svg image{{image-rendering:pixelated}}
.scroll{{overflow:auto;max-height:350px}}
table{{border-collapse:collapse;width:100%;font-size:13px}}
th,td{{padding:4px 6px;text-align:left;vertical-align:top;border-bottom:1px solid {RULE}}}
td{{overflow-wrap:anywhere;min-width:6em}}
th{{position:sticky;top:0;background:#fff;color:{MUTED};font-weight:600}}
.n{{text-align:right;font-variant-numeric:tabular-nums}}
.n+:not(.n){{padding-left:18px}}
td.n{{white-space:nowrap;min-width:0}}
details{{margin:12px 0}}
summary{{cursor:pointer;font-weight:600}}
pre{{overflow:auto;max-height:600px;font-size:12px}}
ul{{margin:4px 0;padding-left:18px;font-size:13px}}
@media print{{.scroll,pre{{max-height:none}}.card{{break-inside:avoid}}}}
"""
