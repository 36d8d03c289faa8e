# shellcheck shell=bash
# Runs a bash context's cells. relay.py describes the protocol, and words each cell as a command that sources it.
exec {cordon_cells}<&3 {cordon_events}>&4 3<&- 4>&-
echo ready >&"$cordon_events"
while IFS= read -r -d '' -u "$cordon_cells" cordon_cell; do
    trap 'return 130 2>/dev/null' INT
    echo started >&"$cordon_events"
    eval "$cordon_cell"
    echo "done $?" >&"$cordon_events"
done
