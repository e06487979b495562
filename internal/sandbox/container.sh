# The first process of a container, which ends when this script does. $1 and $2 are the lines that say
# that it is ready or has failed, and $3 is the seconds that /terminate.sh may take.

start() {
	if [ -e /start.sh ]; then
		# A script that does not run its arguments may be a server that never returns.
		grep -q '[$][{]*[@*]' /start.sh || echo "$1"
		/start.sh /bin/sh -c "echo $1; exec sleep infinity" || {
			echo "/start.sh ended with status $? $2"
			return
		}
	fi
	echo "$1"
}

start "$@" 2>&1 &
cat >/dev/null # until Lockstep closes the box, or dies

for script in /terminate.sh /app/terminate.sh; do
	if [ -e "$script" ]; then
		"$script" >/dev/null 2>&1 &
		job=$!
		(sleep "$3" && kill -9 "$job") >/dev/null 2>&1 &
		wait "$job"
		exit
	fi
done
