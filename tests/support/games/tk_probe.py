"""The probe as an event-driven Tk program."""

import tkinter

root = tkinter.Tk()
canvas = tkinter.Canvas(root, width=160, height=120, highlightthickness=0)
canvas.pack()
stripes = [canvas.create_rectangle(0, top, 160, top + 40, width=0) for top in (0, 40, 80)]
state = {"ticks": 0, "held": 0, "right": False}
root.bind("<KeyPress-Right>", lambda _: state.update(right=True))
root.bind("<KeyRelease-Right>", lambda _: state.update(right=False))


def run_tick():
    root.after(20, run_tick)
    state["ticks"] += 1
    state["held"] += state["right"]
    for stripe, name in zip(stripes, ("ticks", "held", "ticks"), strict=True):
        canvas.itemconfigure(stripe, fill=f"#{state[name] % 256:02x}{state[name] // 256:02x}c8")


run_tick()
root.mainloop()
