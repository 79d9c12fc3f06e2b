/**
 * How many items pass the test, when all that do come first.
 * @template T
 * @param {T[]} items
 * @param {(item: T) => boolean} isBefore
 */
export function countBefore(items, isBefore) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Appends to the list that the map holds under a key.
 * @template K, V
 * @param {Map<K, V[]>} map
 * @param {K} key
 * @param {V} value
 */
export function addTo(map, key, value) {
  if (!map.get(key)?.push(value)) map.set(key, [value]);
}

/**
 * What the map holds under a key, made on first use.
 * @type {<K, V>(map: {get(key: K): V | undefined, set(key: K, value: V): unknown}, key: K, make: () => V) => V}
 */
export function entryOf(map, key, make) {
  let value = map.get(key);
  if (value === undefined) {
    value = make();
    map.set(key, value);
  }
  return value;
}
