// The ops on the inventory, crafting and containers.
const { Vec3 } = require('vec3')
const { OpError, qualifyName, validateInteger } = require('./game')

const DROP_STACK = 3
const DROP_ONE = 4
const CONTAINER = /(chest|barrel|shulker_box|hopper|dropper|dispenser)$/

module.exports = game => {
  const { bot } = game
  const filterByItem = (stacks, item) => stacks.filter(stack => game.getItemName(stack.type) === qualifyName(item))
  const sumCounts = stacks => stacks.reduce((sum, stack) => sum + stack.count, 0)
  const findStacks = item => filterByItem(bot.inventory.items(), item)
  const validateCount = count => validateInteger('count', count, 0, 1e6)

  // Close windows that the use key opened: no op would close them.
  let windowUserCount = 0
  bot.on('windowOpen', window => windowUserCount || bot.closeWindow(window))
  async function withWindows (action) {
    windowUserCount++
    try {
      return await action()
    } finally {
      windowUserCount--
      if (bot.currentWindow) bot.closeWindow(bot.currentWindow)
    }
  }

  async function selectItem ({ item }) {
    const stacks = findStacks(item)
    if (!stacks.length) throw new OpError('no-item', `There is no ${item} in the inventory.`)
    if (!stacks.includes(bot.heldItem)) await bot.equip(stacks.at(-1), 'hand')
    return { slot: bot.quickBarSlot }
  }

  async function drop ({ item, count = 1 }) {
    let dropped = 0
    while (dropped < validateCount(count) && findStacks(item).length) {
      await selectItem({ item })
      const held = bot.heldItem
      const dropCount = held.count <= count - dropped ? held.count : 1
      bot._client.write('block_dig', { status: dropCount > 1 ? DROP_STACK : DROP_ONE, location: new Vec3(0, 0, 0), face: 0, sequence: 0 })
      held.count -= dropCount // the server expects the client to update this
      bot.inventory.updateSlot(held.slot, held.count ? held : null)
      dropped += dropCount
    }
    return { dropped }
  }

  const getItemId = item => bot.registry.itemsByName[qualifyName(item).replace('minecraft:', '')]?.id
  const getRecipes = item => getItemId(item) === undefined ? [] : bot.recipesAll(getItemId(item), null, true)
  const getIngredients = recipe => recipe.delta.filter(change => change.count < 0)

  async function craft ({ item, table }) {
    const recipes = getRecipes(item)
    if (!recipes.length) throw new OpError('no-recipe', `No crafting recipe makes ${item}.`)
    const craftable = recipes.filter(recipe => getIngredients(recipe).every(({ id, count }) => bot.inventory.count(id) >= -count))
    if (!craftable.length) throw new OpError('no-item', `The ingredients of ${item} are missing.`)
    const recipe = craftable.find(candidate => !candidate.requiresTable) ?? craftable[0]
    const block = recipe.requiresTable && table ? game.getReachableBlock(new Vec3(...table)) : null
    if (recipe.requiresTable && block?.name !== 'crafting_table') throw new OpError('need-table', `${item} needs a crafting table.`)
    const initialCount = sumCounts(findStacks(item))
    await withWindows(() => withTimeout(bot.craft(recipe, 1, block)))
    return { crafted: sumCounts(findStacks(item)) - initialCount }
  }

  // mineflayer's timeout for an ignored click is longer than the Python client's.
  async function withTimeout (promise) {
    const timeout = game.waitTicks(160).then(() => { throw new OpError('no-answer', 'The server ignored the clicks.') })
    return Promise.race([promise, timeout])
  }

  const withContainer = action => request => withWindows(async () => {
    const block = game.getReachableBlock(request)
    if (!CONTAINER.test(block.name)) throw new OpError('no-container', `${block.position} holds ${block.name}, not a container.`)
    await bot.lookAt(block.position.offset(0.5, 0.5, 0.5), true)
    return action(await withTimeout(bot.openBlock(block)), request)
  })

  // Moves no more than fits, because mineflayer drops the remainder.
  const createTransferOp = isDeposit => withContainer(async (window, { item, count }) => {
    const slotRanges = [[0, window.inventoryStart], [window.inventoryStart, window.inventoryEnd]]
    const [[sourceStart, sourceEnd], [destStart, destEnd]] = isDeposit ? slotRanges.reverse() : slotRanges
    const getSourceStacks = () => filterByItem(window.itemsRange(sourceStart, sourceEnd), item)
    const initialCount = sumCounts(getSourceStacks())
    if (!initialCount) return { moved: 0 }
    const { type, stackSize } = getSourceStacks()[0]
    const freeCapacity = window.slots.slice(destStart, destEnd)
      .reduce((sum, stack) => sum + (!stack ? stackSize : stack.type === type && !stack.nbt ? stackSize - stack.count : 0), 0)
    const moveCount = Math.min(validateCount(count ?? initialCount), initialCount, freeCapacity)
    if (moveCount) await withTimeout(bot.transfer({ window, itemType: type, metadata: null, count: moveCount, sourceStart, sourceEnd, destStart, destEnd }))
    await withTimeout(bot._syncWindow(window)) // count what the server holds, not what mineflayer assumes
    return { moved: initialCount - sumCounts(getSourceStacks()) }
  })

  return {
    select_item: selectItem,
    select_slot: ({ slot }) => bot.setQuickBarSlot(validateInteger('slot', slot, 0, 8)),
    drop,
    craft,
    recipes: ({ item }) => ({
      recipes: getRecipes(item).map(recipe => ({
        count: recipe.result.count,
        needs: Object.fromEntries(getIngredients(recipe).map(({ id, count }) => [game.getItemName(id), -count])),
        table: recipe.requiresTable
      }))
    }),
    container: withContainer(window => ({
      slots: window.containerItems().map(({ slot, type, count }) => ({ slot, item: game.getItemName(type), count }))
    })),
    deposit: createTransferOp(true),
    withdraw: createTransferOp(false)
  }
}
