"""Small jobs, each of which is looked at where it calls `look()`.

In a wasteful one, `#fix:` comes before the code that follows the advice, and `# here` ends the line
that the saving should name.
"""

START = """\
import copy, torch
import numpy as np
from torch import nn
from workshop import batch, fit, look, net
"""

WASTEFUL = {  # a part of the advice, and the job
    "teacher_before_backward": (
        "torch.no_grad()",
        """
        teacher = net().eval()  # here
        #fix:teacher.requires_grad_(False)
        student = net()
        optimizer = torch.optim.SGD(student.parameters(), 0.1)
        for step in range(3):
            loss = (student(batch(1024)) - teacher(batch(1024))).sum()
            if step == 1:
                look()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        """,
    ),
    "teacher_inside_a_model": (
        "requires_grad_(False)",
        """
        class Distiller(nn.Module):
            def __init__(self):
                super().__init__()
                self.student = net()
                self.teacher = net().eval()  # here
                #fix:self.teacher.requires_grad_(False)
            def forward(self, x):
                return self.student(x) - self.teacher(x)
        def main():
            model = Distiller()
            optimizer = torch.optim.SGD(model.student.parameters(), 0.1)
            for _ in range(2):
                fit(model, optimizer)
                print(end="" * len([p.grad.norm() for p in model.student.parameters()]))
                look()
        main()
        """,
    ),
    "backbone_left_out_of_the_optimizer": (
        "requires_grad_(False) on those parameters",
        """
        model = net(depth=5)  # here
        #fix:model[:4].requires_grad_(False)
        optimizer = torch.optim.SGD(model[4].parameters(), 0.1)
        fit(model, optimizer)
        look()
        """,
    ),
    "perceptual_loss_that_is_not_frozen": (
        "Call requires_grad_(False) on it before",
        """
        critic = net(depth=6).eval()  # here
        #fix:critic.requires_grad_(False)
        model = net(depth=1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        critic(model(batch())).sum().backward()
        loss = critic(model(batch())).sum()
        look()
        """,
    ),
    "inference_with_a_graph": (
        "torch.no_grad()",
        """
        model = net().eval()  # here
        #fix:torch.set_grad_enabled(False)
        output = model(batch(1024))
        look()
        """,
    ),
    "optimizer_after_training": (
        "drop optimizer and scheduler, and call",
        """
        model = net()
        optimizer = torch.optim.Adam(model.parameters())  # here
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        for _ in range(2):
            fit(model, optimizer)
            scheduler.step()
        model.eval()
        #fix:del optimizer, scheduler; model.zero_grad()
        with torch.no_grad():
            for _ in range(3):
                model(batch())
                look()
        torch.save(model.state_dict(), "model.pt")
        """,
    ),
    "optimizer_in_an_object": (
        "drop Runner.optimizer",
        """
        class Runner:
            __slots__ = ("model", "optimizer")
            def __init__(self):
                self.model = net()
                self.optimizer = torch.optim.Adam(self.model.parameters())  # here
            def learn(self):
                fit(self.model, self.optimizer)
                self.optimizer.zero_grad()
            def serve(self):
                self.model.eval()
                #fix:del self.optimizer
                while True:
                    look()
        def main():
            runner = Runner()
            runner.learn()
            runner.serve()
        main()
        """,
    ),
    "optimizer_that_was_replaced": (
        "drop warm_up.",
        """
        model = net()
        warm_up = torch.optim.Adam(model.parameters())  # here
        fit(model, warm_up)
        #fix:del warm_up
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        while True:
            fit(model, optimizer)
            look()
        """,
    ),
    "gradients_without_their_optimizer": (
        "zero_grad(set_to_none=True)",
        """
        model = net()  # here
        fit(model, torch.optim.Adam(model.parameters()))
        model.eval()
        #fix:model.zero_grad()
        look()
        """,
    ),
    "checkpoint": (
        "Drop checkpoint once",
        """
        model = net()
        torch.save({"model": model.state_dict(), "epoch": 1}, "saved.pt")
        checkpoint = torch.load("saved.pt")  # here
        model.load_state_dict({k: v for k, v in checkpoint["model"].items()})
        optimizer, start = torch.optim.SGD(model.parameters(), 0.1), checkpoint["epoch"]
        #fix:del checkpoint
        for _ in range(start, 3):
            fit(model, optimizer)
            look()
        """,
    ),
    "checkpoint_whose_other_entries_are_read": (
        "Drop saved['model'] once",
        """
        def main():
            model = net()
            torch.save({"model": model.state_dict(), "epoch": 1}, "saved.pt")
            saved = torch.load("saved.pt")  # here
            model.load_state_dict(saved["model"])
            #fix:del saved["model"]
            look()
            print(saved["epoch"], saved.get("epoch"))
        main()
        """,
    ),
    "checkpoint_that_is_passed_on": (
        "Drop ckpt and saved once",
        """
        def resume(model):
            state = torch.load("saved.pt")
            model.load_state_dict(state["model"])
            return state
        def train(model, saved):
            first = saved["epoch"]
            #fix:saved.clear()
            for _ in range(first, 3):
                look()
        model = net()
        torch.save({"model": model.state_dict(), "epoch": 1}, "saved.pt")
        ckpt = resume(model)  # here
        train(model, ckpt)
        """,
    ),
    "checkpoint_in_an_attribute": (
        "Drop Service.weights once",
        """
        def fetch():
            return {k: v.double() for k, v in net().state_dict().items()}
        class Service:
            def __init__(self):
                self.model = net()
                self.weights = fetch()  # here
                self.model.load_state_dict(self.weights)
                #fix:del self.weights
        service = Service()
        look()
        """,
    ),
    "model_that_was_only_a_source": (
        "Drop pretrained once",
        """
        pretrained = net()  # here
        model = net()
        model.load_state_dict(pretrained.state_dict())
        #fix:del pretrained
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        fit(model, optimizer)
        look()
        """,
    ),
    "copy_that_nothing_reads": (
        "Drop backup once",
        """
        model = net()
        backup = [p.detach().clone() for p in model.parameters()]  # here
        #fix:del backup
        look()
        """,
    ),
    "first_rows": (
        ".clone()",
        """
        def embed():
            return torch.ones(512, 768)
        features = []
        for _ in range(12):
            row = embed()[:16]#fix:.clone()
            features.append(row)  # here
        look()
        """,
    ),
    "head_of_an_array": (
        ".copy()",
        """
        sample = np.ones((4096, 1024))[:64]  # here
        #fix:sample = sample.copy()
        look()
        """,
    ),
}

HEALTHY = {
    "averages": """
        model = net()
        average = copy.deepcopy(model).eval()
        by_name = {k: v.clone() for k, v in model.state_dict().items()}
        shadows = [p.detach().clone() for p in model.parameters()]
        shared, optimizer = model.state_dict(), torch.optim.Adam(model.parameters())
        @torch.no_grad()
        def update():
            for (name, p), a, s in zip(model.named_parameters(), average.parameters(), shadows):
                a.lerp_(p, 0.1), s.lerp_(p, 0.1), by_name[name].lerp_(p, 0.1)
        for _ in range(2):
            fit(model, optimizer)
            update()
        average.load_state_dict(by_name)
        look()
        """,
    "average_that_was_resumed": """
        model = net()
        torch.save(model.state_dict(), "average.pt")
        average, optimizer = torch.load("average.pt"), torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            fit(model, optimizer)
            for name, value in model.state_dict().items():
                average[name].lerp_(value, 0.1)
        look()
        """,
    "gan_in_the_generators_step": """
        generator, critic = net(), net()
        optimizers = [torch.optim.Adam(each.parameters()) for each in (generator, critic)]
        for step in range(2):
            critic.train()
            fit(critic, optimizers[1])
            critic.eval()
            loss = critic(generator(batch(1024))).sum()
            look()
            loss.backward()
        """,
    "frozen_parts": """
        base, critic = net().requires_grad_(False).eval(), net().requires_grad_(False).eval()
        model = nn.Sequential(nn.Linear(768, 4), nn.Linear(4, 768), base)
        optimizer = torch.optim.Adam(model[:2].parameters())
        fit(model, optimizer)
        loss = critic(model(batch(1024))).sum()
        look()
        """,
    "validation_and_the_best_so_far": """
        def validate(model):
            model.eval()
            with torch.no_grad():
                look()
        def main():
            model = net()
            optimizer = torch.optim.Adam(model.parameters())
            for epoch in range(3):
                fit(model, optimizer)
                best = copy.deepcopy(model.state_dict())
                validate(model)
        main()
        """,
    "validation_by_a_callback": """
        class Engine:
            def run(self, *hooks):
                while True:
                    for hook in hooks:
                        hook()
        model = net()
        optimizer, kept = torch.optim.Adam(model.parameters()), Engine()
        def learn():
            fit(model, optimizer)
            kept.best = copy.deepcopy(model.state_dict())
        def validate():
            model.eval()
            look()
        Engine().run(learn, validate)
        """,
    "validation_between_a_generators_turns": """
        def epochs(model):
            optimizer = torch.optim.Adam(model.parameters())
            while True:
                yield fit(model, optimizer)
        model = net()
        for _ in epochs(model):
            model.eval()
            look()
        """,
    "optimizer_in_a_partial": """
        import functools
        model = net()
        epoch = functools.partial(fit, model, torch.optim.Adam(model.parameters()))
        while True:
            epoch()
            model.eval()
            look()
        """,
    "optimizer_that_is_still_to_be_saved": """
        model = net()
        optimizer = torch.optim.Adam(model.parameters())
        fit(model, optimizer)
        model.eval()
        look()
        torch.save(optimizer.state_dict(), "optimizer.pt")
        """,
    "sgd_by_hand": """
        model = net().eval()
        for step in range(3):
            loss = model(batch(1024)).sum()
            if step:
                look()
            loss.backward()
            for p in model.parameters():
                p.data -= 0.1 * p.grad
        """,
    "sgd_by_hand_beside_an_optimizer": """
        model, head = net(), nn.Linear(768, 2)
        optimizer = torch.optim.SGD(head.parameters(), 0.1)
        def descend():
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-0.1)
        fit(nn.Sequential(model, head), optimizer)
        look()
        descend()
        """,
    "weights_for_every_fold": """
        model = net()
        torch.save(model.state_dict(), "start.pt")
        start = torch.load("start.pt")
        for fold in range(3):
            model.load_state_dict(start)
            look()
        """,
    "slices_in_use": """
        data, cache = torch.ones(4096, 768), torch.ones(4096, 768)
        training, held_out, filled = data[:4000], data[4000:], cache[:4]
        del data
        rows = list(torch.ones(4096, 768).split(64))
        for _ in range(3):
            last = torch.ones(4096, 768)[-1]
            look()
        """,
    "waste_that_is_negligible": """
        data, model = torch.empty(2**27), net()
        backup = copy.deepcopy(model.state_dict())
        look()
        """,
}

WITH_LIBRARIES = {
    "lightning": """
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layers = net()
            def training_step(self, x):
                return self.layers(x).sum()
            def validation_step(self, x):
                if self.current_epoch:
                    look()
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
        loader = torch.utils.data.DataLoader(batch(), batch_size=8)
        lightning.Trainer(max_epochs=2, **quiet).fit(Model(), loader, loader)
        """,
    "trainer_with_lora": """
        import peft, transformers
        transformers.logging.set_verbosity_error()
        config = transformers.GPT2Config(n_layer=2, n_embd=256, n_head=2, vocab_size=99)
        model = transformers.GPT2LMHeadModel(config)
        model = peft.get_peft_model(model, peft.LoraConfig(r=512, target_modules=["c_attn"]))
        data = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * 4
        arguments = transformers.TrainingArguments("out", max_steps=2, report_to=[], use_cpu=True)
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.pop_callback(transformers.ProgressCallback)
        trainer.train()
        model.eval()
        look()
        """,
    "notebook": """
        from IPython.core.interactiveshell import InteractiveShell
        for cell in (
            "from workshop import *; model = net(); optimizer = torch.optim.Adam(model.parameters())",
            "for _ in range(2): fit(model, optimizer); model.eval(); look()",
        ):
            InteractiveShell.instance().run_cell(cell, store_history=True)
        """,
    "accelerate": """
        import accelerate
        accelerator, model = accelerate.Accelerator(cpu=True), net()
        model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
        for _ in range(2):
            accelerator.backward(model(batch()).sum())
            optimizer.step()
            model.eval()
            look()
        """,
    "ddp": """
        import os
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(net(), gradient_as_bucket_view=True)
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(3):
            fit(model, optimizer)
            if step:
                model.eval()
                look()
        """,
}
