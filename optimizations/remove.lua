local selector = use("selector")

return {
  api = 1,
  group = "tool",
  summary = "Take the selected work away",
  models = [[The selected tasks go, and each kernel's launch with it. Selecting by op=, layer=,
range= or phase= takes the Python time around those launches too. A removed synchronisation no
longer waits; all other ordering stays.]],
  leaves_out = "Memory, which becomes unknown if the removed work allocated any.",
  validated = "On synthetic traces only, against the generator's own run after the change.",
  parameters = selector.parameters {},
  apply = function(graph, params)
    local tasks, typed = selector.select(graph, params)
    if typed == "" then
      graph:bad_usage(
        "say what to remove, such as class=elementwise, layer='head*' or op=aten::dropout"
      )
    end
    if #tasks == 0 then
      return selector.matches_nothing(graph, typed)
    end
    graph:note("removed " .. selector.describe(graph, tasks))
    tasks:remove()
    for _, buffer in ipairs(graph:buffers()) do
      if buffer.from and buffer.from.removed then
        return graph:forget_memory("removed work allocated some of it")
      end
    end
  end,
}
