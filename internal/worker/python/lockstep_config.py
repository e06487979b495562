"""The classes of rnow.models for config.yml and data rows, for code that reads those files itself.

They fill in defaults and keep keys that they do not know. Judging values is the trainer's job.
"""

from __future__ import annotations

from enum import Enum
from typing import Any

from lockstep_records import Fields, Record


class DatasetType(str, Enum):
    SFT = "sft"
    RL = "rl"
    DISTILL = "distill"
    MIDTRAIN = "midtrain"


class LossFunction(str, Enum):
    PPO = "ppo"
    IS = "importance_sampling"


class AdvantageEstimator(str, Enum):
    GRPO = "grpo"
    GAE = "gae"
    REINFORCE = "reinforce"


class TerminationPolicy(str, Enum):
    MAX_TURNS = "max_turns"
    LAST_TOOL = "last_tool"


class DataConfig(Record):
    train_file: str = "train.jsonl"
    batch_size: int
    group_size: int = 4
    val_split: float | None = None


class ModelConfig(Record):
    path: str
    qlora_rank: int = 32
    qlora_alpha: int | None = None
    name: str | None = None
    description: str | None = None


class TeacherConfig(Record):
    path: str
    agentic: bool = False


class AlgorithmConfig(Record):
    loss_fn: str = "ppo"
    adv_estimator: str = "grpo"
    kl_penalty_coef: float = 0.01


class RolloutConfig(Record):
    max_turns: int = 1
    max_context_window: int = 32768
    termination_policy: str = "last_tool"
    reasoning_mode: str | None = None
    mcp_url: str | list[str] | None = None
    tool_timeout: float = 60
    reward_timeout: float = 60
    max_tool_response: int | None = None
    include_thinking: bool = False
    rollout_timeout: float | None = None


class EvalTriggerConfig(Record):
    eval_id: str
    step: int
    name: str | None = None
    pass1: bool | None = None
    pass4: bool | None = None
    pass8: bool | None = None
    pass1_temp: float | None = None
    pass4_temp: float | None = None
    pass8_temp: float | None = None


class TrainerConfig(Record):
    num_epochs: int
    learning_rate: float = 1e-4
    save_step: int = -1
    max_billing: float | None = None


class ProjectConfig(Record):
    project_id: str = ""
    project_name: str = ""
    description: str | None = None
    dataset_type: DatasetType
    organization_id: str | None = None
    data: DataConfig
    model: ModelConfig
    trainer: TrainerConfig
    algorithm: AlgorithmConfig | None = None
    rollout: RolloutConfig | None = None
    teacher: TeacherConfig | None = None
    evals: list[EvalTriggerConfig] = []

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        self.dataset_type = DatasetType(self.dataset_type)
        samples = self.dataset_type in (DatasetType.RL, DatasetType.DISTILL)
        self.data = DataConfig.model_validate(self.data)
        self.model = ModelConfig.model_validate(self.model)
        self.trainer = TrainerConfig.model_validate(self.trainer)
        self.algorithm = AlgorithmConfig.model_validate(self.algorithm or {}) if samples else None
        self.rollout = RolloutConfig.model_validate(self.rollout or {}) if samples else None
        self.teacher = TeacherConfig.model_validate(self.teacher) if self.teacher else None
        self.evals = [EvalTriggerConfig.model_validate(entry) for entry in self.evals]


class Message(Record):
    role: str
    content: str | list[Any]


class TrainEntry(Record):
    messages: list[Message]
    rewards: list[str] | None = None
    tools: list[str] | None = None
    docker: str | None = None
    docker_env: dict[str, str] | None = None
    metadata: Fields | None = None
    variables: Fields | None = None

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        self.messages = [Message.model_validate(message) for message in self.messages]


class TrainEntryRL(TrainEntry):
    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        if not self.rewards:
            raise ValueError("TrainEntryRL needs rewards")


class TrainEntryMidtrain(Record):
    text: str
