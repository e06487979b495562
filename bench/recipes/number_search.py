"""Prints warm-up conversations for Platoon's number-search, with the prompts that Platoon builds.

A third of the answers try every number in a loop, which always wins. The rest guess once, which almost
never does. That leaves RL something to learn: to prefer the loop.
"""

import json

from platoon.envs.codeact import CodeActObservation
from platoon.number_search.agent import NumberSearchPromptBuilder
from platoon.number_search.tasks import get_task

ROWS = 48

if __name__ == "__main__":
    builder = NumberSearchPromptBuilder(include_reasoning=False)
    for row in range(ROWS):
        task = get_task(f"number_search.val.{row}")
        code = "for n in range(1025): guess(n)" if row % 3 == 0 else f"guess({task.misc['low'] + 1})"
        prompt = builder.build_messages(CodeActObservation(task=task, history=[]))
        print(
            json.dumps(
                {"messages": [*prompt, {"role": "assistant", "content": f"<python>\n{code}\n</python>"}]}
            )
        )
