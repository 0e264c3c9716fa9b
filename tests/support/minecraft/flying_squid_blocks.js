// Packet-level fakes of what flying-squid lacks: eating, one chest and two recipes.
const CHEST = { type: 2, slotCount: 27 }
const TABLE = { type: 11, slotCount: 10 }
const RECIPES = { oak_log: ['oak_planks', 4], [Array(8).fill('oak_planks').join()]: ['chest', 1] }

module.exports = (serv, createStack, countItems) => {
  const Item = require('prismarine-item')(serv.registry)
  const { createWindow } = require('prismarine-windows')(serv.registry)
  let chest = []

  function sendWindowItems (player, window) {
    const items = window.slots.map(item => Item.toNotch(item))
    player._client.write('window_items', { windowId: player.window ? window.id : 0, stateId: 1, items, carriedItem: Item.toNotch(window.selectedItem) })
  }

  for (const [block, kind] of [['chest', CHEST], ['crafting_table', TABLE]]) {
    serv.onBlockInteraction(block, ({ player }) => {
      if (player.crouching) return false
      const window = player.window = Object.assign(createWindow(7, kind.type, block), { kind })
      const containerSlots = Array.from({ length: kind.slotCount }, (_, slot) => kind === CHEST ? chest[slot] : null)
      ;[...containerSlots, ...player.inventory.slots.slice(9, 45)].forEach((item, slot) => window.updateSlot(slot, item ? createStack(item.type, item.count) : null))
      player._client.write('open_window', { windowId: window.id, inventoryType: kind.type, windowTitle: '""' })
      sendWindowItems(player, window)
      return true
    })
  }

  serv.on('newPlayer', player => {
    const client = player._client.removeAllListeners('window_click')
    client.on('window_click', click => {
      const window = player.window ?? player.inventory
      if (click.stateId === -1) return sendWindowItems(player, window)
      const isCraftingWindow = window.kind !== CHEST
      const getGridItems = () => window.slots.slice(1, window.kind ? 10 : 5).filter(Boolean)
      const takesResult = isCraftingWindow && click.slot === 0 && window.slots[0]
      window.acceptClick({ ...click, item: window.slots[click.slot] })
      if (takesResult) for (const item of getGridItems()) window.updateSlot(item.slot, --item.count ? item : null)
      if (isCraftingWindow && click.slot < window.inventoryStart) {
        const result = RECIPES[getGridItems().map(item => item.name).join()]
        window.updateSlot(0, result ? createStack(...result) : null)
        if (player.window) client.write('set_slot', { windowId: window.id, stateId: 1, slot: 0, item: Item.toNotch(window.slots[0]) })
      }
    })
    client.on('close_window', () => {
      const { window } = player
      player.window = null
      if (window?.kind === CHEST) chest = window.slots.slice(0, CHEST.slotCount)
      window?.slots.slice(window.kind.slotCount).forEach((item, index) => player.inventory.updateSlot(9 + index, item))
    })
    let eatingTimer
    client.on('use_item', () => {
      eatingTimer = setTimeout(() => {
        const food = player.inventory.slots[36 + player.heldItemSlot]
        player.updateFood(player.food + serv.registry.foodsByName[food.name].foodPoints)
        player.inventory.updateSlot(food.slot, --food.count ? food : null)
      }, 300)
    })
    client.on('block_dig', ({ status }) => status === 5 && clearTimeout(eatingTimer))
  })

  return {
    get_chest_items: () => countItems(chest.filter(Boolean)),
    fill_chest (item, ...counts) { chest = counts.map(count => createStack(item, count)) }
  }
}
