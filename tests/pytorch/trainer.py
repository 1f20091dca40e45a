"""A tiny BERT with random weights under Hugging Face's Trainer. usage: trainer.py FOLDER"""

import sys

import torch
import transformers

transformers.set_seed(0)
config = transformers.BertConfig(
    vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32
)
arguments = transformers.TrainingArguments(
    sys.argv[1],
    max_steps=8,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    use_cpu=True,
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
samples = [{"input_ids": torch.randint(50, (8,)), "labels": i % 2} for i in range(64)]
model = transformers.BertForSequenceClassification(config)
print(transformers.Trainer(model, arguments, train_dataset=samples).train().training_loss.hex())
