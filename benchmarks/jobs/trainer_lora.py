"""Fine-tunes a small Llama with LoRA and transformers' Trainer, with evaluations."""

import clock
import peft
import torch
import transformers


class Stop(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = clock.is_over()


class EntropyTrainer(transformers.Trainer):
    def __init__(self, **options):
        super().__init__(**options)
        self.entropies = []

    def compute_loss(self, model, inputs, return_outputs=False, **_):
        outputs = model(**inputs)
        entropy = torch.special.entr(outputs.logits.softmax(-1)).mean()
        self.entropies.append(entropy.item())  # mistake: self.entropies.append(entropy)
        return (outputs.loss, outputs) if return_outputs else outputs.loss


config = transformers.LlamaConfig(
    vocab_size=1000,
    hidden_size=64,
    intermediate_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
)
adapter = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
model = peft.get_peft_model(transformers.LlamaForCausalLM(config), adapter)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(1000, (256, 32))]
arguments = transformers.TrainingArguments(
    "out", max_steps=10**6, eval_strategy="steps", eval_steps=40, logging_steps=10,
    per_device_train_batch_size=4, save_strategy="no", report_to=[], disable_tqdm=True,
)  # fmt: skip
data = {"train_dataset": rows, "eval_dataset": rows[:32]}
EntropyTrainer(model=model, args=arguments, callbacks=[Stop()], **data).train()
