phase == "map" { for (i = 1; i <= NF; i++) print $i "\t1"; next }
NR > 1 && $1 "" != word { print word "\t" total; total = 0 }
{ word = $1; total += $2 }
END { if (phase != "map" && NR) print word "\t" total }
